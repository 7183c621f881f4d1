"""The compile and sass rungs, with the real nvcc. Without one they are skipped."""

import re
import shutil
from pathlib import Path

import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.backends.cuda.compilation import compile_files, judge, series_files
from tq1gen.backends.cuda.toolkit import Toolkit
from tq1gen.build.machine import find_tool, run_tool
from tq1gen.verify.logs import Logs
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import open_subject

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")]

KERNELS = Path(__file__).with_name("kernels.cu")


def keep_one_type(mmvq, kept):
    """MMVQ's kernels for all types take minutes. With one type, each of our edits is still compiled."""
    head, launcher = mmvq.read_text().split("static void mul_mat_vec_q_switch_type(")
    body, tail = launcher.split("\n}\n", 1)
    body, removed = re.subn(rf"case (?!{kept}:)GGML_TYPE_\w+:.*?break;", "", body, flags=re.DOTALL)
    assert removed > 20
    assert f"case {kept}:" in body
    mmvq.write_text(f"{head}static void mul_mat_vec_q_switch_type({body}\n}}\n{tail}")


def test_the_new_and_the_edited_files_compile_cleanly(patched, git, tmp_path):
    git(patched, "sparse-checkout", "disable")
    subject = open_subject(patched, tmp_path, CUDA, settings={"CMAKE_CUDA_ARCHITECTURES": "90"}, logs=tmp_path / "logs")
    files = series_files(patched, subject.formats)
    changed = git(patched, "diff", "--name-only", "origin/HEAD", "HEAD", "--", "*.cu").splitlines()
    assert {patched / name for name in changed} == set(files)

    keep_one_type(patched / CUDA.sources / "mmvq.cu", "GGML_TYPE_TQ1_0")
    outcome = compile_files(subject, files)
    assert outcome.failures == []
    assert {"mmvq.cu", "ggml-cuda.cu"} <= set(outcome.data["files"])
    assert outcome.data["kernels"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-DPATCHED=4"], None),
        (["-DPATCHED=64"], "bytes of spills on sm_90 in _Z11ternary_sum"),
        (["-DPATCHED=4", "-DWARNING"], 'variable "unused" was declared but never referenced'),
        (["-DPATCHED=undeclared"], 'identifier "undeclared" is undefined'),
    ],
)
def test_spills_warnings_and_errors_are_failures(tmp_path, options, message):
    result = run_tool(Toolkit.find().nvcc, "-arch=sm_90", "-cubin", "-Xptxas=-v", *options, KERNELS, cwd=tmp_path)
    outcome = Outcome()
    kernels = judge(Logs(tmp_path).record("compile", result), [34], outcome)
    if message:
        assert message in "\n".join(outcome.failures)
    else:
        assert (kernels, outcome.failures) == (1, [])


def make_build(folder, *options):
    (folder / "bin").mkdir(parents=True)
    source = shutil.copy(KERNELS, folder)
    library = folder / "bin/libggml-cuda.so"
    result = run_tool(Toolkit.find().nvcc, "-arch=sm_90", "-c", *options, source, "-o", library)
    assert result.returncode == 0, result.stdout
    (folder / "bin/test-backend-ops").touch(0o755)
    return folder


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return make_build(tmp_path_factory.mktemp("baseline"))


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("-DLINES_INSERTED", 0, "2 kernels, 1 are identical and 1 differ only in the message"),
        ("-DFACTOR=5", 1, "the code of _Z5scale"),
        ("-DNO_STUB", 1, "1 kernels are gone"),
    ],
)
def test_sass_allows_only_stubs_to_change(tq1gen, baseline, tmp_path, option, status, message):
    patched = make_build(tmp_path / "patched", "-DPATCHED=4", option)
    result = tq1gen("verify", "--build", patched, "--baseline", baseline, "--rung", "sass")
    assert result.returncode == status, result.stdout
    assert message in result.stdout
