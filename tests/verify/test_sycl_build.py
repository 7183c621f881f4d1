"""`tq1gen build --backend sycl`, with the real CMake on a project of empty targets. Scripts play oneAPI."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HELPER = "ggml/src/ggml-sycl/dpct/helper.hpp"
REFUSAL = "can not find preferred GPU platform"


@pytest.fixture
def checkout(pin, tmp_path):
    checkout = tmp_path / "my checkout"
    for name in ("ggml/src/ggml-cuda/ggml-cuda.cu", HELPER):
        (checkout / name).parent.mkdir(parents=True)
        (checkout / name).write_bytes((pin / name).read_bytes())
    project = (Path(__file__).with_name("project") / "CMakeLists.txt").read_text()
    backend = "set(CMAKE_EXPORT_COMPILE_COMMANDS ON)\nadd_library(ggml-sycl empty.cpp)\n"
    (checkout / "CMakeLists.txt").write_text(project.replace("stand_in NONE", "llama.cpp CXX") + backend)
    (checkout / "empty.cpp").touch()
    return checkout


@pytest.fixture
def build(tq1gen, checkout, tmp_path):
    tools = tmp_path / "oneapi"
    tools.mkdir()
    scripts = {"icx": 'exec cc "$@"', "icpx": 'exec c++ "$@"', "sycl-ls": 'echo "[opencl:$DEVICE][opencl:0] A device"'}
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    path = f"{tools}{os.pathsep}{os.environ['PATH']}"
    return lambda *arguments, device: tq1gen("build", checkout, "--backend=sycl", *arguments, PATH=path, DEVICE=device)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_only_a_build_without_a_gpu_lifts_the_refusal_and_never_in_the_checkout(build, checkout, device):
    result = build(device=device)
    assert result.returncode == 0, result.stderr
    folder = checkout / "build-sycl"
    cache = (folder / "CMakeCache.txt").read_text()
    assert "GGML_SYCL:UNINITIALIZED=ON" in cache
    assert "GGML_CUDA" not in cache
    assert REFUSAL in (checkout / HELPER).read_text()
    assert ("-ivfsoverlay" in (folder / "compile_commands.json").read_text()) == (device == "cpu")
    if device == "cpu":
        (overlay,) = json.loads((folder / "cpu-device/overlay.json").read_text())["roots"]
        assert overlay["name"] == str(checkout / HELPER)
        assert REFUSAL not in Path(overlay["external-contents"]).read_text()


@pytest.mark.parametrize(
    ("argument", "message"),
    [("--cuda-arch=90", "no meaning for the SYCL backend"), ("-DCMAKE_CXX_COMPILER=absent/icpx", "setvars.sh")],
)
def test_bad_input_names_the_remedy_and_writes_nothing(build, checkout, argument, message):
    result = build(argument, device="cpu")
    assert result.returncode == 2
    assert message in result.stderr
    assert not (checkout / "build-sycl").exists()
