"""The devices rung judges correctly what a stand-in for llama-perplexity prints."""

import sys

import pytest

pytestmark = pytest.mark.slow

STAND_IN = """\
import os, sys
fault = os.environ["FAULT"]
if "--list-devices" in sys.argv:
    sys.exit(print("CUDA0: Test GPU (81079 MiB, 80552 MiB free)"))
mode = sys.argv[sys.argv.index("-sm") + 1]
if mode == "row":
    sys.exit("error loading model: device CUDA0 does not support split buffers")
if (fault, mode) == ("crash", "layer"):
    sys.exit("CUDA error: invalid argument")
if mode != "none" and os.environ["GGML_CUDA_DEVICES"] == "2" and fault != "one device":
    print("CUDA1 model buffer size = 2.00 MiB")
print("Final estimate: PPL =", 29.5 if (fault, mode) == ("drift", "tensor") else 28.5)
"""


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("", 0, "layer 28.5, row not run"),
        ("drift", 1, "tensor: 29.5000 (+3.51%)"),
        ("crash", 1, "invalid argument"),
        ("one device", 1, "no run put weights on a second device"),
    ],
)
def test_each_split_mode_must_equal_one_device(tq1gen, tmp_path, fault, status, message):
    programs = tmp_path / "build/bin"
    programs.mkdir(parents=True)
    (programs / "libggml-cuda.so").write_bytes(b"ggml_ternary_series formats=tq1_0")
    for name in ("llama-perplexity", "llama-bench", "test-backend-ops"):
        (programs / name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
        (programs / name).chmod(0o755)
    result = tq1gen("verify", "--build", programs.parent, "--rung", "devices", FAULT=fault)
    assert (result.returncode, message in " ".join(result.stdout.split())) == (status, True), result.stdout
