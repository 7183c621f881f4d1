"""The rungs that need a GPU judge correctly what their programs print. Stand-ins play those programs."""

import os
import sys
from pathlib import Path

import pytest

from tq1gen.build.recipe import PROOF

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).with_name("gpu_stand_in.py")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "moved build"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/libggml-cuda.so").write_bytes(b"ggml_ternary_series formats=tq1_0")
    for name in (*PROOF.targets, "compute-sanitizer"):
        (folder / "bin" / name).write_text(f"#!{sys.executable} -S\n{STAND_IN.read_text()}")
        (folder / "bin" / name).chmod(0o755)
    return folder


@pytest.fixture
def verify(tq1gen, folder):
    def run(*arguments, **environment):
        path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return tq1gen("verify", "--build", folder, *arguments, PATH=path, **environment)

    return run


def test_a_good_build_passes_without_git_or_the_generator(verify, tmp_path):
    # The user's own choice of path must not turn both runs into the portable one.
    result = verify(
        "--rung=ops,model", "--sanitizer", "--json", GGML_CUDA_TERNARY_PORTABLE="1", PYTHONPROFILEIMPORTTIME="1"
    )
    rungs = result.report["rungs"]
    assert result.returncode == 0, result.stdout
    assert {name: rung["status"] for name, rung in rungs.items()} == dict.fromkeys(
        ["series", "ops", "model", "memcheck", "racecheck"], "passed"
    )
    assert rungs["ops"]["data"]["passed"]["tq1_0"]["portable"]["MUL_MAT_ID"] == 2
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"git", "tree_sitter", "clang_format", "elftools"}
    assert not list(tmp_path.glob("tq1gen-verify-*"))


@pytest.mark.parametrize(
    ("rung", "fault", "message"),
    [
        ("ops", "all-skipped", "no case ran"),
        ("ops", "experts-skipped", "no case of MUL_MAT_ID passed"),
        ("ops", "few-cases", "6 cases passed, but q2_0 has 9"),
        ("ops", "wrong-portable", "portable others: MUL_MAT_ID(type=tq1_0,m=272,n=1,k=4352,usage=compute) [MUL"),
        ("ops", "crash", "in the case after MUL_MAT_ID("),
        ("other-ops", "crash", "illegal memory access"),
        ("model", "fallback", "only 2.02 of 4.79 MiB of weights are on the GPU"),
        ("model", "drift", "batch 8: 28.6500 (+0.35%) is not within 0.3%"),
        ("model", "nan", "printed no finite perplexity"),
        ("model", "noise", "not English"),
        ("model", "loop", "not English"),
        ("model", "bench-crash", "bench: was ended by a signal"),
        ("memcheck", "memcheck", "Invalid __global__ read"),
        ("memcheck", "all-skipped", "no case ran"),
        ("racecheck", "racecheck", "1 hazards"),
    ],
)
def test_a_fault_fails_its_rung_and_keeps_the_logs(verify, rung, fault, message):
    result = verify("--rung", rung, FAULT=fault)
    assert result.returncode == 1
    assert message in result.stdout
    assert f"failed: {rung}" in result.stdout
    assert list(Path(result.stdout.rpartition("logs: ")[2].strip()).glob(f"{rung}-*.log"))


def test_the_models_are_requantized_to_each_format_of_the_build(verify, folder, tmp_path):
    (folder / "bin/libggml-cuda.so").write_bytes(b"ggml_ternary_series formats=tq2_0,pq2_0")
    result = verify("--rung", "model", "--json")
    assert result.returncode == 0, result.stdout
    models = [f"austen-{model}-{name}" for name in ("tq2_0", "pq2_0") for model in ("dense", "moe")]
    assert list(result.report["rungs"]["model"]["data"]) == models
    assert not list(tmp_path.glob("tq1gen-models-*"))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("unknown-type", "requantize austen-dense-pq2_0: exited with status 1"),
        ("other-type", "llama-quantize wrote no pq2_0 tensor"),
        ("lossy", "pq2_0 cpu reference: 28.6500 (+0.35%) is not within 0.3%"),
    ],
)
def test_a_bad_requantization_fails(verify, folder, fault, message):
    (folder / "bin/libggml-cuda.so").write_bytes(b"ggml_ternary_series formats=pq2_0")
    result = verify("--rung", "model", FAULT=fault)
    assert result.returncode == 1
    assert message in " ".join(result.stdout.split())


def test_a_format_that_cannot_hold_the_models_says_why(verify, folder):
    (folder / "bin/libggml-cuda.so").write_bytes(b"ggml_ternary_series formats=t160")
    result = verify("--rung", "model", "--json", "--format", STAND_IN.parent.parent / "formats/t160.yaml")
    assert result.returncode == 2
    assert "no test model in t160: the models have a scale for each 256" in result.report["rungs"]["model"]["reason"]


def test_a_perplexity_that_the_logger_lost_is_measured_again(verify, tmp_path):
    result = verify("--rung", "model", FAULT="lost-output")
    assert result.returncode == 0, result.stdout
    assert len(list(tmp_path.glob("*.lost"))) == 2


def test_the_json_has_no_home_path_and_no_user_name(verify, tmp_path):
    (tmp_path / "austen").symlink_to("moved build")  # the name is also in those of the models
    arguments = ["--build", tmp_path / "austen", "--rung=model", "--logs", tmp_path / "logs", "--json"]
    result = verify(*arguments, HOME=str(tmp_path), LOGNAME="austen")
    assert str(tmp_path) not in result.stdout
    assert result.report["rungs"]["series"]["findings"] == ["~/USER has CUDA code for tq1_0"]
    assert "austen-dense-tq1_0" in result.report["rungs"]["model"]["data"]
    assert result.report["logs"] == "logs"


def test_a_program_that_hangs_is_ended(verify):
    result = verify("--rung", "other-ops", "--timeout", "1", FAULT="hang")
    assert result.returncode == 1
    assert "GET_ROWS: did not end within --timeout" in result.stdout


def test_without_a_gpu_nothing_on_it_counts_as_passed(verify):
    result = verify("--json", FAULT="no-gpu")
    assert result.returncode == 2
    assert list(result.report["rungs"]) == ["series", "decoder", "compile", "ops", "model", "architectures", "profile"]
    assert [name for name, rung in result.report["rungs"].items() if rung["status"] != "not run"] == ["series"]
    assert "needs a CUDA GPU" in result.report["rungs"]["ops"]["reason"]


def test_a_requested_rung_that_cannot_run_is_exit_2(verify):
    result = verify("--rung", "ops", "--json", FAULT="no-gpu")
    assert (result.returncode, result.report["rungs"]["ops"]["status"]) == (2, "not run")


@pytest.mark.parametrize("kernel", [b"dequantize_q2_0", b"ggml_ternary_series formats=tq2_0"])
def test_a_build_without_the_format_fails_even_without_a_gpu(verify, folder, kernel):
    (folder / "bin/libggml-cuda.so").write_bytes(kernel)
    result = verify("--json", "--format", "tq1_0", FAULT="no-gpu")
    assert (result.returncode, result.report["failed"]) == (1, ["series"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a checkout"),
        (["absent"], "absent is not a llama.cpp checkout"),
        (["--build", "absent"], "does not exist"),
        (["--build", "moved build", "--rung", "op"], "no such rung"),
        (["--build", "moved build", "--rung", "sass"], "--baseline"),
        (["--build", "moved build", "--cuda-arch", "90"], "only a build folder was given"),
        (["--build", "moved build", "--baseline", "moved build"], "is itself a patched build"),
    ],
)
def test_bad_input_is_refused_before_any_rung(tq1gen, folder, arguments, message):
    result = tq1gen("verify", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
