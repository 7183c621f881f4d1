"""`tq1gen convert`: no weight changes, or no file is left."""

import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import yaml
from gguf_files import FORMATS, I2_S, OLDER_Q2_0, floats, i2_s, packed, read_tensors, write_gguf
from hypothesis import given, settings
from hypothesis import strategies as st

from tq1gen.codec.blocks import unpack
from tq1gen.convert import tensors as tensor_reader
from tq1gen.convert.conversion import convert_model
from tq1gen.convert.destination import write_files
from tq1gen.convert.repack import Encoding, Misfit, repack
from tq1gen.errors import InputError
from tq1gen.inspect.header import read_header
from tq1gen.resources import MODELS
from tq1gen.spec import load_format

HERE = Path(__file__).parent
AUSTEN = MODELS / "austen-dense-tq1_0.gguf"
Q, UP = "blk.0.attn_q.weight", "blk.0.ffn_up.weight"
TRITS = np.random.default_rng(0).integers(-1, 2, (4, 512))
SIGNS = np.random.default_rng(1).choice([-1, 1], (4, 512))


@pytest.fixture
def source(tmp_path):
    return lambda tensors, **options: write_gguf(tmp_path / "in.gguf", tensors, **options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


def rising(count):
    return (1 + np.arange(count)) / 64


def refused(path, message, *arguments):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(InputError, match=message):
        convert_model(path, path.with_name("out.gguf"), *arguments)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def run(*arguments, **options):
    command = [sys.executable, "-m", "tq1gen", "convert", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def can_hold(block_format, weights):
    """By trying every scale that the test's weights could need."""
    scales = [sign * 2.0**power * base for sign in (1, -1) for power in range(-3, 4) for base in (0, 1, 3)]
    return all(
        any(set(block) <= {scale * value for value in block_format.values} for scale in scales)
        for block in map(np.unique, weights.reshape(-1, block_format.weights))
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(FORMATS)), st.sampled_from(sorted(FORMATS)), st.data())
def test_blocks_are_repacked_exactly_whenever_any_scale_would_do(first, second, data):
    old, new = FORMATS[first], FORMATS[second]
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    values = rng.choice(sorted(data.draw(st.sets(st.sampled_from(old.values), min_size=1))), 512)
    scales = rng.choice(sorted(data.draw(st.sets(st.sampled_from([0, 1, -1, 2, 3]), min_size=1))), 512 // old.weights)
    blocks = packed(first, values, scales)[2]
    weights = values * scales.repeat(old.weights)
    if not can_hold(new, weights):
        with pytest.raises(Misfit):
            repack(Encoding.of(old), blocks, new)
        return
    there = repack(Encoding.of(old), blocks, new)
    back = repack(Encoding.of(new), there, old)
    for block_format, result in [(new, there), (old, back)]:
        assert np.array_equal(
            unpack(block_format, result.reshape(-1, block_format.block_bytes)).weights().flat, weights
        )


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(FORMATS, 2)))
def test_a_round_trip_gives_the_same_file(source, out, monkeypatch, first, second):
    monkeypatch.setattr(tensor_reader, "_CHUNK_WEIGHTS", 700)
    tensors = {Q: packed(first, SIGNS, rising(8)), "norm": floats(np.ones(3, np.float32))}
    metadata = {"prism.hadamard.sign_values": [1, -1], "text": b"\xff\n" * 40_000, "ratio": 0.5}
    path = source(tensors, metadata=metadata, alignment=64)
    convert_model(path, out, FORMATS[second])
    kind, weights = read_tensors(out)[Q]
    assert kind == second.upper()
    assert np.array_equal(weights, SIGNS.ravel() * rising(8).repeat(256))
    convert_model(out, out.with_name("back.gguf"), FORMATS[first])
    assert out.with_name("back.gguf").read_bytes() == path.read_bytes()


def test_the_gguf_package_finds_the_same_model(out):
    convert_model(AUSTEN, out, FORMATS["tq2_0"])
    old, new = gguf.GGUFReader(AUSTEN), gguf.GGUFReader(out)
    assert {tensor.tensor_type.name for tensor in new.tensors} == {"TQ2_0", "F16", "F32"}
    for one, other in zip(old.tensors, new.tensors, strict=True):
        assert one.name == other.name
        assert np.array_equal(*(gguf.dequantize(each.data, each.tensor_type) for each in (one, other)))
    changed = {key for key in old.fields if old.fields[key].contents() != new.fields[key].contents()}
    assert changed == {"general.file_type"}
    assert new.fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_TQ2_0


@pytest.mark.parametrize(
    ("values", "scales", "smallest"),
    [
        (SIGNS, 16, "q1_0"),
        (TRITS, 8, "tq1_0"),
        (TRITS.reshape(-1, 128), 8, "ptq1_0"),
        (TRITS, 16, "ptq1_0"),
        (TRITS + (SIGNS > 0), 8, "tq2_0"),
        (TRITS + (SIGNS > 0), 16, "pq2_0"),
        (TRITS, 32, "q2_0"),
    ],
)
def test_the_default_is_the_smallest_exact_format(source, out, values, scales, smallest):
    path = source({Q: packed("q2_0", np.ones_like(values), 1), UP: packed("q2_0", values, rising(scales))})
    assert convert_model(path, out).format == smallest
    assert np.array_equal(read_tensors(out)[UP][1], read_tensors(path)[UP][1])


def test_one_block_that_does_not_fit_is_named_with_a_format_that_would_do(source, monkeypatch):
    monkeypatch.setattr(tensor_reader, "_CHUNK_WEIGHTS", 512)
    path = source({Q: packed("q2_0", TRITS, 1), UP: packed("q2_0", TRITS, [1] * 30 + [0.75] * 2)})
    message = f"TQ1_0 cannot hold `{UP}`: weights 256 to 511 of row 3 .* -1, -0.75, 0, 0.75, 1. .* use --to ptq1_0"
    refused(path, message, FORMATS["tq1_0"])


def test_a_format_of_ones_own_is_written_and_read(source, out):
    own = load_format(str(HERE / "t160.yaml"))
    path = source({Q: packed("tq1_0", np.tile(TRITS, 5), 0.5)})
    convert_model(path, out, own)
    with pytest.raises(InputError, match=r"unknown type 300.* give --format"):
        convert_model(out, out.with_name("back.gguf"))
    convert_model(out, out.with_name("back.gguf"), FORMATS["tq1_0"], [own])
    assert out.with_name("back.gguf").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("names", [[Q], [Q, UP]])
def test_the_older_q2_0_is_told_by_its_offsets(source, out, names):
    path = source(dict.fromkeys(names, packed("pq2_0", TRITS + (SIGNS > 0), rising(16), OLDER_Q2_0)))
    done = convert_model(path, out)
    assert (done.source_types, done.format) == (["older Q2_0"], "pq2_0")
    assert np.array_equal(read_tensors(out)[Q][1], (TRITS + (SIGNS > 0)).ravel() * rising(16).repeat(128))


@pytest.mark.parametrize("group", [128, 64])
def test_i2_s_as_its_own_quantizer_writes_it(source, out, group):
    sample = yaml.safe_load((HERE / "i2_s.yaml").read_text())
    path = source({Q: (I2_S, (1, 256), bytes.fromhex(sample["tensor_by_group"][group]))}, architecture="bitnet-b1.58")
    assert convert_model(path, out, i2_s_group=group).scale_tensors == 1
    tensors = read_tensors(out)
    assert tensors[Q][1].tolist() == ["-0+".index(sign) - 1 for sign in sample["signs"].replace("\n", "")]
    assert tensors["blk.0.attn_q.scale"][1].tobytes() == np.float32(sample["scale"]).tobytes()


def test_an_i2_s_scale_that_fits_16_bits_goes_into_the_blocks(source, out):
    convert_model(source({Q: i2_s(TRITS, 1.21875)}), out)
    assert list(read_tensors(out)) == [Q]
    assert np.array_equal(read_tensors(out)[Q][1], TRITS.ravel() * 1.21875)


def test_a_split_model_stays_split_and_counts_its_new_tensors(source, out, tmp_path):
    source({Q: i2_s(TRITS, 0.3), UP: i2_s(-TRITS, 0.5)}, split_max_tensors=1, small_first_shard=True)
    done = convert_model(tmp_path / "in-00002-of-00003.gguf", out)
    assert [Path(file).name for file in done.files] == [f"out-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    assert read_header(Path(done.files[0])).metadata["split.tensors.count"] == 3
    assert np.array_equal(read_tensors(Path(done.files[0]))[UP][1], TRITS.ravel() * -0.5)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({Q: floats(np.ones((2, 256), np.float16))}, "nothing to repack. Types: F16"),
        ({Q: packed("tq2_0", TRITS, [1] * 7 + [np.nan])}, f"damaged: `{Q}` has a scale that is not a finite"),
        ({Q: i2_s(TRITS, np.inf)}, "a scale that is not a finite"),
        ({Q: i2_s(TRITS + 1, 1)}, "the digit 3"),
        ({"token_embd.weight": i2_s(TRITS, 0.3)}, "no format can hold `token_embd.weight`"),
        ({Q: i2_s(TRITS, 0.3), "blk.0.attn_q.scale": floats(np.ones(1, np.float32))}, "no format can hold"),
        ({Q: (35, (4, 512), bytes(1024)), UP: packed("tq2_0", TRITS, 1)}, "a size that does not fit TQ2_0"),
    ],
)
def test_a_file_that_cannot_be_converted(source, tensors, message):
    refused(source(tensors), message)


def test_a_truncated_file(source):
    path = source({Q: packed("tq2_0", TRITS, 1)})
    os.truncate(path, path.stat().st_size - 100)
    refused(path, "truncated")


def test_no_file_is_overwritten(source, out):
    path = source({Q: packed("tq2_0", TRITS, 1)})
    with pytest.raises(InputError, match="never overwrites"):
        convert_model(path, path)
    out.write_text("mine")
    refused(path, "never overwrites")


def test_nor_is_one_that_appears_meanwhile(out):
    def pieces():
        out.write_text("mine")
        yield b"second"

    with pytest.raises(InputError, match="exists"):
        write_files([out.with_name("first.gguf"), out], [[b"first"], pieces()])
    assert {file.name: file.read_text() for file in out.parent.iterdir()} == {out.name: "mine"}


def test_a_disk_without_room_is_refused_before_writing(source, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    refused(source({Q: packed("tq2_0", TRITS, 1)}), "the disk has 100 bytes free")


@pytest.mark.slow
def test_a_write_that_fails_leaves_no_file(out):
    result = run(AUSTEN, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert (result.returncode, result.stderr) == (2, f"{out}: File too large. Nothing was written.\n")
    assert not list(out.parent.iterdir())


@pytest.mark.slow
def test_the_command_reports_as_json(out):
    report = json.loads(run(AUSTEN, out, "--to", "PQ2_0", "--json").stdout)
    assert (report["files"], report["format"], report["source_types"]) == ([str(out)], "pq2_0", ["TQ1_0"])
    assert (report["bytes_before"], report["bytes_after"]) == (AUSTEN.stat().st_size, out.stat().st_size)
