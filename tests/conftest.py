import os
import subprocess

import pytest
from filelock import FileLock
from small_tree import GIT_ENVIRONMENT, commit_all, small_series, write_tree

from tq1gen.commit import pinned_tree


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """A test that needs the pinned tree, directly or through another fixture, is slow without saying so."""
    for item in items:
        if "pin" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture
def state(git):
    """Everything of a checkout that a refusal must leave alone."""
    commands = [("rev-parse", "HEAD"), ("status", "--porcelain"), ("diff",), ("diff", "--cached")]
    return lambda path: [git(path, *command) for command in commands]


@pytest.fixture
def small_specs(monkeypatch, tmp_path_factory):
    """Within this process, the series of small_tree.py stands in for the shipped one."""
    series = small_series(tmp_path_factory.mktemp("templates") / "kernel.cuh")
    monkeypatch.setattr("tq1gen.commit.checkout.load_series", lambda backend: series)
    monkeypatch.setattr("tq1gen.edit.editor.formats_to_register", lambda tree, formats: [])


@pytest.fixture
def small(small_specs, git, tmp_path):
    """A repository of the small tree."""
    return commit_all(git, write_tree(tmp_path / "small"))


@pytest.fixture(scope="session")
def cpu_ggml(pin, pytestconfig):
    """The folder of the pin's ggml libraries, built for the CPU and kept between runs. Tests must not change it."""
    objects = pytestconfig.cache.mkdir(f"ggml-{pin.name}")
    settings = ["CMAKE_BUILD_TYPE=None", "CMAKE_BUILD_RPATH_USE_ORIGIN=ON"]
    settings += [f"GGML_{feature}=OFF" for feature in ("OPENMP", "LLAMAFILE", "CPU_REPACK")]
    settings += [f"LLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
    with FileLock(objects / "lock"):  # each of pytest's processes comes here
        subprocess.run(["cmake", "-G", "Ninja", "-S", pin, "-B", objects, *(f"-D{s}" for s in settings)], check=True)
        subprocess.run(["cmake", "--build", objects, "--target", "ggml"], check=True)
    return objects / "bin"
