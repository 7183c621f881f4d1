"""The profile rung requires each kernel that a patch declares. A stand-in plays the profiler."""

import json
import os
import sys
from pathlib import Path

import pytest

from tq1gen.backends.cuda import CUDA, profile
from tq1gen.backends.cuda.expected_kernels import declared_kernels, expected_kernels
from tq1gen.spec import load_format, load_series
from tq1gen.verify.subject import open_subject

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).with_name("profile_stand_in.py")
DECLARED = [kernel for patch in load_series("cuda").patches for kernel in patch.kernels]


def good_launches():
    """Every declared kernel, and as many as may remain of those that a fusion removes."""
    launches = {path: {"prompts": [], "generation": []} for path in CUDA.paths}
    for kernel in DECLARED:
        if kernel.name[0] not in launches[kernel.path][kernel.runs_in] and kernel.at_most != 0:
            launches[kernel.path][kernel.runs_in].append(kernel.name[0])
    return launches


@pytest.fixture
def check(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("ncu", "llama-bench", "test-backend-ops"):
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable} -S\n{STAND_IN.read_text()}")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(profile, "write_layout", lambda subject, layout, format, folder: folder / f"{layout.name}.gguf")

    def run(launches, fault="", capability="9.0"):
        for name, value in {"LAUNCHES": json.dumps(launches), "FAULT": fault, "CAPABILITY": capability}.items():
            monkeypatch.setenv(name, value)
        return profile.check(open_subject(None, tmp_path, CUDA, formats=["tq1_0"], logs=tmp_path / "logs"))

    return run


def test_a_whole_series_passes_on_the_dense_the_moe_and_the_hybrid_model(check):
    outcome = check(good_launches())
    assert outcome.status == "passed", outcome.failures
    assert list(outcome.data) == ["austen-dense-tq1_0", "austen-moe-tq1_0", "small-bonsai2"]
    assert outcome.data["austen-moe-tq1_0"]["portable"] == {
        "prompts": {"mul_mat_q": 1},
        "generation": {"mul_mat_vec_q": 1},
    }


def test_every_declared_kernel_is_required(check):
    outcome = check({path: {"prompts": [], "generation": []} for path in CUDA.paths})
    for kernel in (kernel for kernel in DECLARED if kernel.at_most is None):
        assert any(
            f"{kernel.path} {kernel.runs_in}: no launch of {kernel.name[0]}" in line for line in outcome.failures
        )


@pytest.mark.parametrize(("capability", "status"), [("9.0", "failed"), ("8.6", "failed"), ("7.5", "passed")])
def test_the_portable_kernels_will_do_only_on_a_gpu_without_a_fast_path(check, capability, status):
    assert check(dict.fromkeys(CUDA.paths, good_launches()["portable"]), capability=capability).status == status


@pytest.mark.parametrize(
    ("path", "phase", "added", "message"),
    [
        ("default", "generation", ["rms_norm_f32"] * 10, "launches of rms_norm_f32, of which a fusion should leave"),
        ("default", "prompts", ["dequantize_block"], "1 weight conversions"),
        ("portable", "generation", ["ternary_decode"], "did not switch the tensor-core kernels off"),
    ],
)
def test_a_launch_that_should_not_be_there_fails(check, path, phase, added, message):
    launches = good_launches()
    launches[path][phase] += added
    assert message in check(launches).failures[0]


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("crash", "failed", "illegal memory access"),
        ("no-rotation", "passed", "small-bonsai2 was not profiled"),
        ("denied", "not run", "takes the tensor-core path"),
        ("denied-slow", "failed", "this GPU has a fast path, but the build takes the portable path"),
    ],
)
def test_what_cannot_be_profiled_is_told_from_what_is_slow(check, fault, status, message):
    outcome = check(good_launches(), fault)
    assert (outcome.status, message in "\n".join(outcome.findings + outcome.failures)) == (status, True)


def test_a_format_without_tensor_core_kernels_needs_only_the_portable_ones():
    declared = declared_kernels(load_format(str(Path(__file__).parent.parent / "formats/t160.yaml")))
    expected = expected_kernels(declared, "dense", "generation", is_fast=True)
    assert [kernel.name for kernel in expected] == [("mul_mat_vec_q",)]
