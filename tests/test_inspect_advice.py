"""The published files that fail with no help, from what `inspect` says of them to a tree that runs them."""

import shlex
import signal

import numpy as np
import pytest
from gguf_files import FORMATS, OLDER_Q2_0, floats, i2_s, packed, read_tensors, write_gguf

from tq1gen.cli import app
from tq1gen.commit.record import read_record
from tq1gen.inspect.report import inspect_model
from tq1gen.spec.catalog import DEFAULT_FORMATS

DEFAULT = [FORMATS[name] for name in DEFAULT_FORMATS]
Q, UP, ALPHA = "blk.0.attn_q.weight", "blk.0.ffn_up.weight", "blk.0.ssm_alpha.weight"
TRITS = np.random.default_rng(0).integers(-1, 2, (16, 256))
SCALES = np.arange(1, 9) / 8

# The architecture, the matrices, the findings, and what the speed-up starts from.
PUBLISHED = {
    "Q2_0": ("qwen35", packed("q2_0", TRITS, SCALES), {"upstream_kernels"}, "llama.cpp's own CUDA kernels"),
    "Q1_0": ("qwen35", packed("q1_0", TRITS | 1, SCALES), {"upstream_kernels"}, "llama.cpp's own CUDA kernels"),
    "PQ2_0": ("qwen35", packed("pq2_0", TRITS, SCALES), {"fork_type"}, "a file that stock"),
    "older Q2_0": ("qwen3", packed("pq2_0", TRITS, SCALES, OLDER_Q2_0), {"needs_conversion"}, "a file that stock"),
    "I2_S": ("bitnet-b1.58", i2_s(TRITS, 0.3), {"needs_conversion", "series_architecture"}, "a file that stock"),
    "BitNet in TQ2_0": ("bitnet-b1.58", packed("tq2_0", TRITS, 1), {"series_architecture"}, "a file that stock"),
    "TQ1_0": ("maple", packed("tq1_0", TRITS, 1), {"needs_series"}, "the CPU"),
}


def write_model(path, architecture, matrix, **others):
    tensors = {Q: matrix, UP: matrix, "output_norm.weight": floats(np.ones(256, np.float32))} | others
    return write_gguf(path, tensors, architecture, {f"{architecture}.block_count": 1})


def kinds(report):
    return {finding.kind for finding in report.findings}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_file_is_recognized(tmp_path, name):
    architecture, matrix, findings, before = PUBLISHED[name]
    report = inspect_model(write_model(tmp_path / "model.gguf", architecture, matrix), DEFAULT)
    assert kinds(report) == findings
    assert report.advice.speed_up.startswith(f"from {before}")


@pytest.mark.slow
def test_the_advice_leads_each_to_the_series_kernels(clone, git, tmp_path, monkeypatch):
    """Every step is run but the last, the build, which takes half an hour."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name, (architecture, matrix, _, _) in PUBLISHED.items():
        path = write_model(tmp_path / f"it's {name}; $HOME.gguf", architecture, matrix)
        *steps, build = map(shlex.split, inspect_model(path, DEFAULT).advice.command.split(" && "))
        assert build == ["tq1gen", "build", "llama.cpp"]
        for step in steps:
            assert not app(step[1:], standalone_mode=False), step

        report = inspect_model(tmp_path / steps[-1][-1], read_record(clone).formats)
        assert {group.with_series for group in report.placement} == {"GPU"}, name
        assert not kinds(report) & {"upstream_kernels", "needs_conversion", "no_kernel"}, name
    assert read_tensors(tmp_path / "it's older Q2_0; $HOME-converted.gguf")[Q][0] == "PQ2_0"
    assert "LLM_FFN_RELU_SQR" in git(clone, "show", "HEAD:src/models/bitnet.cpp")


@pytest.mark.parametrize(
    ("architecture", "others", "kind"),
    [
        ("qwen35", {ALPHA: packed("ptq1_0", TRITS, SCALES)}, "requantized"),
        ("bitnet-25", {}, "unknown_architecture"),
    ],
)
def test_no_command_is_given_for_a_file_that_it_would_not_mend(tmp_path, architecture, others, kind):
    path = write_model(tmp_path / "model.gguf", architecture, packed("ptq1_0", TRITS, SCALES), **others)
    report = inspect_model(path, DEFAULT)
    assert kind in kinds(report)
    assert report.advice.command is None
    assert (report.gpu_bytes.with_series is None) == (kind == "unknown_architecture")


def test_a_model_in_floating_point_gains_nothing(tmp_path):
    advice = inspect_model(write_model(tmp_path / "model.gguf", "llama", floats(np.float16(TRITS))), DEFAULT).advice
    assert (advice.speed_up[:5], advice.command) == ("none.", None)


def test_the_advice_for_a_split_model_names_the_converted_first_part(tmp_path):
    write_gguf(tmp_path / "model.gguf", dict.fromkeys([Q, UP], i2_s(TRITS, 1)), split_max_tensors=1)
    command = inspect_model(tmp_path / "model-00002-of-00002.gguf", DEFAULT).advice.command
    assert f"--for {tmp_path}/model-converted-00001-of-00002.gguf" in command
