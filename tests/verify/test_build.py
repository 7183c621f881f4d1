"""`tq1gen build`, with the real CMake on a project of five empty targets. A script plays the CUDA compiler."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

DATA = Path(__file__).with_name("project")


@pytest.fixture
def build(tq1gen, tmp_path):
    checkout = tmp_path / "my checkout"
    (checkout / "ggml/src/ggml-cuda").mkdir(parents=True)
    (checkout / "ggml/src/ggml-cuda/ggml-cuda.cu").write_text("#include <nvml.h>\n")
    (checkout / "CMakeLists.txt").write_text((DATA / "CMakeLists.txt").read_text())
    tools = tmp_path / "toolkit/bin"
    tools.mkdir(parents=True)
    (tools / "nvcc").write_text(f"#!{sys.executable} -S\n{(DATA / 'nvcc.py').read_text()}")
    (tools / "nvcc").chmod(0o755)

    def run(*arguments, **environment):
        return tq1gen("build", checkout, *arguments, **{"CUDACXX": str(tools / "nvcc"), **environment})

    return run


@pytest.fixture
def cache(tmp_path):
    path = tmp_path / "my checkout/build-tq1gen/CMakeCache.txt"
    return lambda: dict(re.findall(r"^(\w+):\w+=(.*)$", path.read_text(), re.MULTILINE))


def test_a_new_folder_gets_the_defaults_under_the_users_settings(build, cache):
    result = build("--cuda-arch", "90-real", "--cuda-arch", "75", "-DGGML_NATIVE=ON", "-DNOTE=a b;$(c)", "--json")
    assert result.returncode == 0, result.stderr
    assert "building: 5/5" in result.stderr
    assert sorted(path.name for path in Path(result.report["bin"]).iterdir()) == sorted(result.report["programs"])
    wanted = {"CMAKE_CUDA_ARCHITECTURES": "90-real;75", "GGML_CUDA": "ON", "GGML_NATIVE": "ON", "NOTE": "a b;$(c)"}
    assert wanted.items() <= cache().items()
    assert "GGML_CUDA_NO_VMM" not in cache()


def test_the_users_own_folder_and_the_checkouts_status_are_untouched(build, git, tmp_path):
    checkout = tmp_path / "my checkout"
    git(checkout, "init")
    before = git(checkout, "status", "--porcelain")
    assert build("--cuda-arch", "90").returncode == 0
    assert git(checkout, "status", "--porcelain") == before
    assert not (checkout / "build").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_no_compiler_running(build, tmp_path, number):
    os.mkfifo(pipe := tmp_path / "compiler")
    settings = ["--cuda-arch=90", f"-DCMAKE_CUDA_COMPILER={tmp_path}/toolkit/bin/nvcc", f"-DHOLD={pipe}"]
    with (
        subprocess.Popen(
            [sys.executable, "-m", "tq1gen", "build", tmp_path / "my checkout", "-j1", *settings]
        ) as process,
        pipe.open("rb", buffering=0) as held,
    ):  # it opens once the compiler has started
        process.send_signal(number)
        assert process.wait(20) != 0
        os.set_blocking(held.fileno(), False)
        assert held.read() == b""  # None while a writer is left


def test_an_existing_folder_keeps_its_settings(build, cache):
    assert build("--cuda-arch", "75", "-DCMAKE_BUILD_TYPE=Debug").returncode == 0
    before = cache()
    assert build().returncode == 0
    assert build("-DNOTE=new").returncode == 0
    assert cache() == before | {"NOTE": "new"}


def test_a_folder_without_cuda_is_not_changed_unasked(build, cache):
    build("--cuda-arch", "90", "-DGGML_CUDA=OFF")
    result = build()
    assert (result.returncode, cache()["GGML_CUDA"]) == (2, "OFF")
    assert "Pass -DGGML_CUDA=ON" in result.stderr
    assert build("-DGGML_CUDA=ON").returncode == 0


def test_a_failed_configure_leaves_no_settings_behind(build, cache):
    result = build("--cuda-arch", "90", "-DBREAK=configure")
    assert result.returncode == 2
    assert "broken on request" in result.stderr
    assert build("--cuda-arch", "75").returncode == 0
    assert "BREAK" not in cache()


def test_a_failed_compile_is_exit_1_with_its_message(build):
    result = build("--cuda-arch", "90", "-DBREAK=compile")
    assert result.returncode == 1
    assert "absent.cu" in result.stderr


def test_wheels_complete_a_toolkit(build, cache, tmp_path):
    # No real wheel is for this release, so those that are installed do not interfere.
    missing = {"MISSING": "cublas_v2.h nvml.h -lcuda", "RELEASE": "99.1"}
    result = build("--cuda-arch", "90", **missing)
    assert result.returncode == 2
    assert "pip install 'nvidia-cublas==99.1.*'" in result.stderr

    wheel = tmp_path / "site/nvidia/cu99"
    for name in ("lib/libcublas.so.99", "include/nvml.h"):
        (wheel / name).parent.mkdir(parents=True)
        (wheel / name).touch()
    assert build("--cuda-arch", "90", **missing, PYTHONPATH=str(tmp_path / "site")).returncode == 0
    assert cache()["CUDA_cublasLt_LIBRARY"] == str(wheel / "lib/libcublasLt.so.99")
    assert cache()["CMAKE_CUDA_STANDARD_INCLUDE_DIRECTORIES"] == str(wheel / "include")
    assert cache()["GGML_CUDA_NO_VMM"] == "ON"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cuda-arch", "hopper"], "such as 86 or 90-real"),
        (["--cuda-arch", "61"], "cannot compile for architecture 61, only for 75, 90"),
        (["-DGGML_CUDA"], "expected NAME=VALUE"),
        (["-DCMAKE_CUDA_COMPILER=absent/nvcc"], "Install the CUDA toolkit"),
        ([], "--cuda-arch 90-real"),
    ],
)
def test_bad_input_names_the_remedy_and_writes_nothing(build, tmp_path, arguments, message):
    no_gpu = tmp_path / "toolkit/bin/nvidia-smi"
    no_gpu.write_text("#!/bin/sh\nexit 9\n")
    no_gpu.chmod(0o755)
    result = build(*arguments, PATH=f"{no_gpu.parent}:/usr/bin:/bin")
    assert result.returncode == 2
    assert message in result.stderr
    assert not (tmp_path / "my checkout/build-tq1gen").exists()
