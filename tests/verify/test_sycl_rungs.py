"""SYCL's rungs: the decoder with the host's real compiler, and the others with a stand-in for the build."""

import sys
from pathlib import Path

import pytest

from tq1gen.build.recipe import PROOF

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).with_name("sycl_stand_in.py")


@pytest.fixture
def verify(tq1gen, tmp_path):
    (tmp_path / "build/bin").mkdir(parents=True)
    (tmp_path / "build/bin/libggml-sycl.so").write_bytes(b"ggml_ternary_series formats=tq1_0")
    for name in PROOF.targets:
        (tmp_path / "build/bin" / name).write_text(f"#!{sys.executable} -S\n{STAND_IN.read_text()}")
        (tmp_path / "build/bin" / name).chmod(0o755)
    return lambda *arguments, **environment: tq1gen(
        "verify", "--build", "build", "--format", "tq1_0", *arguments, **environment
    )


def test_the_block_arithmetic_equals_ggml_on_the_host(tq1gen, clone):
    formats = [f"--format={name}" for name in ("tq1_0", "tq2_0", "ptq1_0", "pq2_0")]
    assert tq1gen("apply", clone, "--backend", "sycl", *formats).returncode == 0
    result = tq1gen("verify", clone, "--rung", "decoder")
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("dequantize and dot product equal ggml's") == 4

    # The decoders are in the CUDA backend's folder, but that backend has no kernels.
    assert "has no CUDA code for tq1_0" in tq1gen("verify", clone, "--backend", "cuda").stdout

    blocks = clone / "ggml/src/ggml-sycl/ternary/blocks.hpp"
    blocks.write_text(blocks.read_text().replace("j * ggml_ternary::DECODER_LANES + lane", "j + words_per_q8_1 * lane"))
    result = tq1gen("verify", clone, "--rung", "decoder", "--format", "pq2_0")
    assert result.returncode == 1
    assert "the dot product is" in result.stdout


def test_an_unpatched_tree_fails(tq1gen, clone):
    result = tq1gen("verify", clone, "--backend", "sycl")
    assert result.returncode == 1
    assert "has no SYCL code for tq1_0. Run `tq1gen apply --backend sycl` on it." in result.stdout


@pytest.mark.parametrize("fault", ["none", "fp16-build"])
def test_a_good_build_passes_whatever_precision_the_user_has_set(verify, fault):
    result = verify("--rung", "ops,route", "--json", FAULT=fault, GGML_SYCL_DYNAMIC_PRECISION="F32")
    assert result.returncode == 0, result.stdout
    rungs = result.report["rungs"]
    assert rungs["ops"]["data"]["passed"]["tq1_0"] == {
        "oneMKL": {"MUL_MAT": 4, "MUL_MAT_ID": 1, "GET_ROWS": 1, "MUL_MAT_F32_REQUEST": 1}  # all but the huge one
    }
    assert rungs["route"]["data"]["conversions"]["tq1_0"]["batches"] == {"fp16": 2}
    assert rungs["route"]["data"]["libraries"] == ["oneMKL"]


@pytest.mark.parametrize(
    ("rung", "fault", "message"),
    [
        ("ops", "wrong-oneDNN", "oneDNN: MUL_MAT(type_a=tq1_0,type_b=f32,m=16,n=64"),
        ("ops", "wrong-oneMKL", "oneMKL: MUL_MAT(type_a=tq1_0,type_b=f32,m=16,n=64"),
        ("ops", "declines-GET_ROWS", "no case of GET_ROWS passed"),
        ("route", "all-fp32", "tq1_0, batches: 2 conversions to fp32, but the weights should go to fp16"),
        ("route", "all-fp16", "q4_0, batches: 2 conversions to fp16, but the weights should go to fp32"),
        ("route", "no-mat-vec", "should go to mat-vec"),
        ("route", "declines-small", "tq1_0, up to 8 tokens: no case passed"),
        ("route", "user-ignored", "the user asks for F32: 2 conversions to fp16"),
        ("route", "op-ignored", "the op asks for F32: 1 conversions to fp16"),
    ],
)
def test_a_fault_fails_its_rung(verify, rung, fault, message):
    result = verify("--rung", rung, FAULT=fault, HAS_ONEDNN="1")
    assert result.returncode == 1
    assert message in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sanitizer"], "--sanitizer: there is no such rung for SYCL"),
        (["--backend", "metal"], "There are: cuda, sycl"),
        (["--backend", "cuda", "--backend", "sycl"], "one --backend at a time"),
    ],
)
def test_bad_options_are_named(verify, arguments, message):
    result = verify(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
