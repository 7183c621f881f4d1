"""A whole run of tune, with real trial libraries in front of ggml's CPU backend."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.backends.cuda.ptxas import CompiledKernel
from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import find_tool
from tq1gen.commit import Checkout
from tq1gen.resources import TEMPLATES
from tq1gen.spec import load_arch, load_format, select
from tq1gen.tune.family import dump_arch, starting_family
from tq1gen.tune.library import _KERNEL_HEADERS, TrialCompiler, needs_building
from tq1gen.tune.mmq import table_of
from tq1gen.tune.trial_timer import Rig, TrialTimer
from tq1gen.tune.tuning import Tuning
from tq1gen.tune.workload import Workload

pytestmark = pytest.mark.slow

WORKLOAD = Workload(products=["32x256:1", "16x256/2of4:3"], matrices=["8x256"], ragged_matrices=["7x256"], prompt=130)


@pytest.fixture
def build(cpu_ggml, pin, tmp_path):
    """A build folder and, around it, a checkout whose kernels are the stand-in."""
    folder = BuildFolder(tmp_path / "my checkout/build", CUDA)
    shutil.copytree(cpu_ggml, folder.bin, symlinks=True)
    (tmp_path / "arch.cpp").write_text("namespace ggml_ternary { int loaded_arch() { return 900; } }")
    library = folder.bin / "libggml-cuda.so"
    subprocess.run(["c++", "-shared", "-fPIC", tmp_path / "arch.cpp", "-o", library], check=True)
    sources = folder.path.parent / "ggml/src/ggml-cuda"
    stand_in = Path(__file__).with_name("stand_in.cpp").read_text()
    files = {
        "ternary/decode/launch.cu": stand_in,
        "mmq.cu": f"#define STANDS_IN_FOR_MMQ\n{stand_in}",
        "template-instances/mmq-instance-tq1_0.cu": "",
        "ternary/portable/mmq-families.cuh": "",
        "ternary/ptx/wgmma.cuh": "",
        "ternary/arch.cuh": (TEMPLATES / "cuda/arch.cuh").read_text(),
    }
    entries = []
    for name, text in files.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_text(text)
        # No nvcc knows the second target, so this compiles only if tune leaves other architectures out.
        options = ["-x", "c++", "-Xcompiler=-fPIC", "--generate-code=arch=compute_11,code=sm_11", "-std=c++17"]
        command = [find_tool("nvcc"), *options, f"-I{pin}/ggml/include", "-c", sources / name, "-o", "unused.o"]
        if name.endswith(".cu"):
            file = str(sources / name)
            entries.append({"directory": str(folder.path), "file": file, "command": shlex.join(map(str, command))})
    (folder.path / "compile_commands.json").write_text(json.dumps(entries))
    return folder


@pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")
def test_wrong_and_crashing_candidates_are_rejected_though_they_are_the_quickest(build, tmp_path, monkeypatch):
    checked = TrialTimer.time

    def time(timer, tiles, ops):
        decode = tiles.get("decode")
        microseconds = 100 - decode.slots - decode.max_ids_per_expert / 100 if decode else 100
        return dict.fromkeys(checked(timer, tiles, ops), microseconds)

    monkeypatch.setattr(TrialTimer, "time", time)
    ranked, progress = select().ranked_archs, []
    family = starting_family(900, ranked)
    with ThreadPoolExecutor(2) as pool:
        compiler = TrialCompiler(build.path.parent, build, 900, load_format("tq1_0"), tmp_path, pool)
        tuning = Tuning(family, 900, Rig(build, "tq1_0", tmp_path, 0, cpu=True), WORKLOAD, 1e6, progress.append)
        result = tuning.run(compiler, ranked)

    assert result.arch.decode.slots == 12
    assert result.arch.decode.max_ids_per_expert < 1000
    assert set(result.arch.mmq.rows) == set(family.mmq.rows)
    for fault in ("slots=16 .* differs from the CPU", "per_expert=1000.* signal 6", "MMQ with 32 rows.* differs"):
        assert any(re.search(fault, line) for line in result.rejected)
    assert not any("MMQ with 64" in line for line in result.rejected)
    assert any(line.startswith("MMQ with 64 rows") for line in progress)
    (tmp_path / "tuned.yaml").write_text(dump_arch(result.arch))
    assert load_arch(str(tmp_path / "tuned.yaml")) == result.arch


@pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")
def test_a_tile_that_spills_is_passed_over_though_it_is_the_quickest(build, tmp_path, monkeypatch):
    family = starting_family(900, select().ranked_archs).model_copy(update={"decode": None, "prefill": None})
    lower = table_of([row.model_copy(update={"rows": 64, "threads": 128}) for row in family.mmq.rows])
    monkeypatch.setattr("tq1gen.tune.mmq.candidate_tables", lambda *_: [lower])
    spill = CompiledKernel("_Z9mul_mat_qIL9ggml_type34ELi112ELb0EL9ggml_prec30ELb0ELb1EEvPKc", "sm_90", 184)
    monkeypatch.setattr("tq1gen.tune.library.reported_kernels", lambda _: [spill])
    microseconds = iter([100, 100, 50, 50])  # each library is warmed up, then timed
    monkeypatch.setattr(TrialTimer, "time", lambda timer, tiles, ops: dict.fromkeys(ops, next(microseconds)))
    with ThreadPoolExecutor(2) as pool:
        compiler = TrialCompiler(build.path.parent, build, 900, load_format("tq1_0"), tmp_path, pool)
        tuning = Tuning(family, 900, Rig(build, "tq1_0", tmp_path, 0, cpu=True), WORKLOAD, 1e6, print)
        rows = tuning.run(compiler, []).arch.mmq.rows

    assert len(rows) == len(family.mmq.rows)
    assert [(row.tokens, row.fallback) for row in rows if row.rows == 128] == [(112, False)]


def test_trial_libraries_get_every_header_that_depends_on_the_tiles():
    folder = TEMPLATES / "cuda"
    using_tiles = {path for path in folder.rglob("*.j2") if re.search(r"\barchs\b", path.read_text())}
    assert using_tiles == {folder / f"{name}.j2" for name in (*_KERNEL_HEADERS, "portable/mmq-families.cuh")}


def test_a_build_serves_until_more_than_its_tiles_have_changed(clone):
    Checkout(clone).apply(select(["tq1_0"]))
    folder = BuildFolder(clone / "build", CUDA)
    assert needs_building(clone, folder)
    folder.bin.mkdir(parents=True)
    (folder.bin / "libggml-cuda.so").touch()
    later = (folder.bin / "libggml-cuda.so").stat().st_mtime + 1
    for name, needed in [
        ("ternary/tiles.cuh", False),
        ("ternary/portable/mmq-families.cuh", False),
        ("common.cuh", True),
    ]:
        os.utime(clone / "ggml/src/ggml-cuda" / name, (later, later))
        assert needs_building(clone, folder) == needed


@pytest.mark.parametrize(
    ("patched", "arguments", "message"),
    [
        (False, [], "Run `tq1gen apply"),
        (True, ["--format", "q4_0"], "has only tq1_0"),
        (False, ["--op", "big"], "is not an op"),
        (False, ["-o", "absent/mine.yaml"], "in a folder that exists"),
    ],
)
def test_bad_input_is_refused_before_any_build(clone, tmp_path, patched, arguments, message):
    if patched:
        Checkout(clone).apply(select(["tq1_0"]))
    command = [sys.executable, "-m", "tq1gen", "tune", clone, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    assert not (clone / "build").exists()
