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


@pytest.fixture(scope="session")
def cpu_ggml(pin, pytestconfig):
    """The folder of the pin's ggml libraries, built for the CPU and kept between runs. Tests must not change it."""
    objects = pytestconfig.cache.mkdir(f"ggml-{pin.name}")
    settings = ["CMAKE_BUILD_TYPE=None", "CMAKE_BUILD_RPATH_USE_ORIGIN=ON"]
    settings += [f"GGML_{feature}=OFF" for feature in ("OPENMP", "LLAMAFILE", "CPU_REPACK")]
    settings += [f"LLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
    subprocess.run(["cmake", "-G", "Ninja", "-S", pin, "-B", objects, *(f"-D{s}" for s in settings)], check=True)
    subprocess.run(["cmake", "--build", objects, "--target", "ggml"], check=True)
    return objects / "bin"
