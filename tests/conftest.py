import os
import subprocess

import pytest

from tq1gen.commit import pinned_tree

# The tests' own git commands must work the same for every developer.
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "user",
    "GIT_AUTHOR_EMAIL": "user@example.invalid",
    "GIT_COMMITTER_NAME": "user",
    "GIT_COMMITTER_EMAIL": "user@example.invalid",
}


@pytest.fixture(scope="session")
def git():
    """git(folder, *arguments) runs git there as a user would, and returns what it printed."""

    def run(folder, *arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        command = ["git", "-C", folder, *arguments]
        result = subprocess.run(command, env=environment | GIT_ENVIRONMENT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.rstrip()

    return run


@pytest.fixture(scope="session")
def pin():
    """The cached checkout of the pinned llama.cpp. Tests must not change it."""
    return pinned_tree()


@pytest.fixture
def clone(pin, git, tmp_path):
    """A throw-away clone of the pin. For speed, only its top folder, cmake/, ggml/ and tests/ are checked out."""
    path = tmp_path / "llama.cpp"
    git(tmp_path, "clone", "--quiet", "--sparse", pin, path)
    git(path, "sparse-checkout", "set", "--cone", "cmake", "ggml", "tests")
    return path
