"""bench on the CPU backend of the pinned ggml."""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from tq1gen.bench.model_cache import ModelCache
from tq1gen.bench.model_file import EMBEDDING_SCALE, ModelFile
from tq1gen.bench.suite import load_suite
from tq1gen.build.folder import BuildFolder
from tq1gen.runner.device import Device
from tq1gen.runner.pool import MATRIX_SCALE
from tq1gen.runner.worker import Worker

HERE = Path(__file__).parent
SUITE = HERE / "tiny.yaml"


@pytest.fixture(scope="session")
def build(pin, cpu_ggml, tmp_path_factory):
    """A folder with only bin/: the real ggml behind the spy, and a stand-in for llama-bench."""
    folder = tmp_path_factory.mktemp("a build; moved")
    libraries = Path(shutil.copytree(cpu_ggml, folder / "bin", symlinks=True))
    real = (libraries / "libggml.so").resolve()
    (libraries / "libggml.so").unlink()
    spy = ["cc", "-shared", "-fPIC", HERE / "spy.c", "-I", pin / "ggml/include", "-o", libraries / "libggml.so"]
    subprocess.run([*spy, "-Wl,--no-as-needed,-rpath,$ORIGIN", real, "-ldl"], check=True)
    (libraries / "llama-bench").write_text(f"#!{sys.executable}\n{(HERE / 'llama_bench_stand_in.py').read_text()}")
    (libraries / "llama-bench").chmod(0o755)
    return folder


@pytest.fixture
def bench(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "llama-bench.log"))
    command = [sys.executable, "-m", "tq1gen", "bench", "--build", build, "--suite", SUITE, "--rotate-mb", "0"]
    command += ["--model-dir", tmp_path / "models"]

    def run(arguments, *more, status=0, **environment):
        result = subprocess.run(
            [*command, *arguments.split(), *more], env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result

    run.command = command
    return run


@pytest.fixture(scope="session")
def tiny_model(build):
    worker = Worker(BuildFolder(build), {}, cpu=True, timeout=60)

    def make(name, type_name):
        pools = [worker.call(Device.pool, type_name, scale) for scale in (MATRIX_SCALE, EMBEDDING_SCALE)]
        return ModelFile(load_suite(SUITE).model(name), *pools)

    yield make
    worker.close()


def results(process):
    return json.loads(process.stdout)["results"]


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_whole_suite_gives_a_table_json_and_a_chart(bench, tmp_path):
    table = bench("--cpu --format tq1_0 -o", tmp_path / "out").stdout
    report = json.loads((tmp_path / "out/bench.json").read_text())
    assert report["complete"]
    assert report["commit"].startswith("f5e6915")
    assert [result["status"] for result in report["results"]] == ["ok"] * (4 + 2 * 2) * 4
    ours, _, reference, _ = report["results"][:4]
    assert ours["speedup"] == pytest.approx(reference["median"] / ours["median"])
    assert ours["gigabytes_per_second"] == pytest.approx(32 * 54 / ours["median"] / 1e3)

    # The stand-in's first sample is ten times slower, which neither the median nor the spread may show.
    row = "moe tg128 4,000 (4.00x) 1,000 (1.00x) 1,000 1,000 (1.00x) 0.0%"
    assert row in [" ".join(line.split()) for line in table.splitlines()]
    assert "| 16x256/2of4/down |" in (tmp_path / "out/bench.md").read_text()
    assert (tmp_path / "out/bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("op", "name", "input_shape"),
    [
        ("64x1024:2", "MUL_MAT", [1024, 2, 1]),
        ("16x1024/2of4:3", "MUL_MAT_ID", [1024, 1, 3]),
        ("16x1024/2of4/down:3", "MUL_MAT_ID", [1024, 2, 3]),
    ],
)
def test_the_timed_graph_has_cold_weights_and_unshared_warm_inputs(bench, tmp_path, op, name, input_shape):
    arguments = f"--cpu --json --type tq1_0 --path portable --rotate-mb 1 --op {op}"
    [result] = results(bench(arguments, SPY_LOG=str(tmp_path / "graph")))
    nodes = json_lines(tmp_path / "graph")
    assert all(node["op"] == name and node["input_shape"] == input_shape for node in nodes)
    assert all(node["marked"] and node["portable"] for node in nodes)
    assert len({node["weights"] for node in nodes}) * 64 * 4 * 54 == result["rotated_bytes"] >= 1 << 20
    assert len({node["input"] for node in nodes}) == len(nodes)
    addresses = [node["input_data"] for node in nodes]
    assert all(first != second for first, second in pairwise(addresses))
    assert max(addresses) - min(addresses) <= 4096


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("SPY_REFUSE", "unsupported", "no MUL_MAT"),
        ("SPY_CRASH", "failed", "signal 6; CUDA error: an illegal memory access"),
        ("SPY_IDLE", "failed", "unwritten"),
        ("SPY_HANG", "failed", "no answer within 8 s"),
    ],
)
def test_a_bad_kernel_costs_only_its_own_cell(bench, fault, status, reason):
    arguments = "--cpu --json --op 8x256:1 --type tq1_0 --type q2_0 --path default --timeout 8"
    bad, good = results(bench(arguments, status=int(status == "failed"), **{fault: "tq1_0"}))
    assert (bad["status"], good["status"]) == (status, "ok")
    assert reason in bad["reason"]
    assert "median" not in bad


def test_a_terminated_run_reports_what_it_has(bench, tmp_path):
    arguments = ["--cpu", "--json", "--type", "f16", "--op", "8x256:1", "--model", "dense", "--model", "moe"]
    process = subprocess.Popen(
        [*bench.command, *arguments],
        env=os.environ | {"STAND_IN_HANG": "moe"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert any(line.startswith("moe: writing") for line in process.stderr)
    process.terminate()
    report = json.loads(process.communicate()[0])
    assert process.returncode == 128 + signal.SIGTERM
    assert not report["complete"]
    assert [result["subject"] for result in report["results"]] == ["8x256", "dense", "dense"]


@pytest.mark.parametrize(("fault", "reason"), [("STAND_IN_CRASH", "failed to run gen"), ("STAND_IN_HANG", "8 s")])
def test_a_failed_generation_keeps_the_prompt(bench, fault, reason):
    prompt, generation = results(bench("--cpu --json --model dense --type f16 --timeout 8", status=1, **{fault: "f16"}))
    assert (prompt["test"], prompt["median"]) == ("pp512", 1000)
    assert reason in generation["reason"]


def test_models_that_cannot_run_are_explained_and_never_written(bench, tmp_path):
    table = bench(
        "--cpu --model moe --path default --max-model-gb 0.001 --discard --format tq1_0", SPY_REFUSE="tq1_0"
    ).stdout
    assert "TQ1_0 unsupported on moe" in table
    assert "F16 skipped on moe" in table
    [run] = json_lines(tmp_path / "llama-bench.log")
    assert "moe-q2_0" in run["--model"]
    assert not list((tmp_path / "models").iterdir())


def test_a_build_is_timed_in_the_formats_that_it_has_kernels_for(bench, build, tmp_path):
    patched = shutil.copytree(build, tmp_path / "patched", symlinks=True)
    (patched / "bin/test-backend-ops").write_bytes(
        b"dequantize_ternaryIL9ggml_type35E dequantize_ternaryIL9ggml_type142E"
    )
    (patched / "bin/test-backend-ops").chmod(0o755)
    timed = results(bench("--cpu --json --op 8x256:1 --path default --build", patched))
    assert [(result["type"], result["status"]) for result in timed[:3]] == [
        ("tq2_0", "ok"),
        ("pq2_0", "unsupported"),  # these libraries are the pin's own
        ("q2_0", "ok"),
    ]


def test_the_baseline_takes_turns_with_the_build(bench, build, tmp_path):
    baseline = shutil.copytree(build, tmp_path / "baseline", symlinks=True)
    arguments = "--cpu --model dense --op 8x256:1 --type q2_0 --rounds 2 -p 0 -o"
    table = bench(arguments, tmp_path, "--baseline", baseline).stdout
    folders = [Path(run["program"]).parent.parent for run in json_lines(tmp_path / "llama-bench.log")]
    assert folders == [build, baseline, baseline, build]
    patched, unpatched, *_ = json.loads((tmp_path / "bench.json").read_text())["results"]
    assert patched["speedup_over_baseline"] == pytest.approx(unpatched["median"] / patched["median"])
    assert "1,000 (1.000x)" in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--only ops", "finds no GPU"),
        ("--cpu --type q2_9", "defines no such type. It has: q2_"),
        ("--cpu --build nowhere", "llama-bench does not exist"),
        ("--cpu --build nowhere --only ops", "has no libggml.so"),
        ("--cpu nowhere", "not a llama.cpp checkout"),
        ("--cpu --cuda-arch 90", "need a CHECKOUT"),
        ("--cpu -p 0 -n 0", "nothing to time"),
        ("--cpu --model-dir a,b", "commas"),
    ],
)
def test_bad_input(bench, arguments, message):
    assert message in bench(arguments, status=2).stderr


def test_a_build_folder_needs_no_generator_libraries(bench):
    imports = bench("--cpu --op 8x256:1 --model dense --type f16", PYTHONPROFILEIMPORTTIME="1").stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "gguf" in modules
    assert not modules & {"git", "tree_sitter", "clang_format", "jinja2"}


def test_a_written_model_holds_random_ternary_blocks(tiny_model, tmp_path):
    model = tiny_model("moe", "tq1_0")
    model.write(tmp_path / "model.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert sum(tensor.n_bytes for tensor in tensors.values()) == model.size
    assert list(tensors["blk.0.attn_q.weight"].shape) == [256, 512]
    assert tensors["blk.0.ffn_gate_inp.weight"].tensor_type == gguf.GGMLQuantizationType.F32

    gate, up = tensors["blk.0.ffn_gate_exps.weight"], tensors["blk.0.ffn_up_exps.weight"]
    assert list(up.shape) == [256, 256, 4]
    assert not np.array_equal(gate.data, up.data)
    blocks = gguf.dequantize(up.data, gguf.GGMLQuantizationType.TQ1_0).reshape(-1, 256)
    scales = np.abs(blocks).max(axis=1, keepdims=True)
    digits, counts = np.unique(blocks / scales, return_counts=True)
    assert list(digits) == [-1, 0, 1]
    assert counts / blocks.size == pytest.approx(1 / 3, abs=0.01)
    assert len(np.unique(scales)) > len(scales) / 2
    assert scales.mean() == pytest.approx(MATRIX_SCALE, rel=0.05)


def test_a_bitnet_model_has_sub_norms_and_scales_but_no_output_matrix(tiny_model, tmp_path):
    dense = tiny_model("dense", "tq1_0")
    model = ModelFile(dense.shape.model_copy(update={"architecture": "bitnet"}), dense.matrices, dense.embedding)
    model.write(tmp_path / "model.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert [list(tensor.data) for name, tensor in tensors.items() if name.endswith(".scale")] == [[1]] * 7 * 2
    assert [tensors[f"blk.1.{part}_sub_norm.weight"].n_elements for part in ("attn", "ffn")] == [256, 768]
    assert "output.weight" not in tensors


def test_the_cache_reuses_files_and_evicts_only_its_own(tiny_model, tmp_path, monkeypatch):
    small, medium, large = (tiny_model("dense", name) for name in ("tq1_0", "q2_0", "f16"))
    (tmp_path / "mine.gguf").write_bytes(b"GGUF")

    def usage(folder):
        room = (1 << 30) + medium.size + small.size // 2
        return SimpleNamespace(free=room - sum(path.stat().st_size for path in folder.iterdir()))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    cache = ModelCache(tmp_path)
    assert cache.provide([small, medium, large]) == [small]
    written = cache.path(small).stat()
    assert cache.provide([large]) == []
    assert cache.provide([medium, small]) == [small]
    assert cache.path(small).stat().st_mtime_ns == written.st_mtime_ns
    assert cache.provide([medium, large]) == [medium]
    assert {path.name for path in tmp_path.iterdir()} == {medium.name, "mine.gguf"}
