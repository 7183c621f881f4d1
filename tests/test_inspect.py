import json
import math
import os
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tq1gen.errors import InputError
from tq1gen.inspect.header import read_header
from tq1gen.inspect.report import inspect_model
from tq1gen.inspect.terminal import print_report
from tq1gen.resources import MODELS
from tq1gen.spec import Format, load_format

# (type id, weights in a block, bytes in a block)
F32, Q4_0, Q6_K, IQ4_NL, TQ1_0, TQ2_0 = (
    (int(member), *gguf.GGML_QUANT_SIZES[member])
    for member in (gguf.GGMLQuantizationType[name] for name in ("F32", "Q4_0", "Q6_K", "IQ4_NL", "TQ1_0", "TQ2_0"))
)
Q2_0, PQ2_0, PTQ1_0 = (42, 64, 18), (142, 128, 34), (143, 128, 28)

TERNARY = {
    "token_embd.weight": (Q6_K, (64, 256)),
    "blk.0.attn_q.weight": (TQ1_0, (32, 256)),
    "blk.0.ffn_up_exps.weight": (TQ1_0, (4, 32, 256)),
    "output_norm.weight": (F32, (256,)),
}
PQ2_0_SPEC = {
    "name": "pq2_0",
    "weights": 128,
    "packing": "bits2",
    "zero_point": 1,
    "fields": [{"name": "d", "scale": "f16"}, {"name": "qs", "bytes": 32}],
    "runs": [{"field": "qs", "offset": 0, "bytes": 1, "digits": 4, "repeat": 32}],
}


@pytest.fixture
def write(tmp_path):
    """write({name: (type, shape)}) makes model.gguf, or its parts, with gguf's own writer."""

    def write_model(tensors=TERNARY, architecture="llama", metadata=None, **writer_options):
        path = tmp_path / "model.gguf"
        writer = gguf.GGUFWriter(path, architecture, **writer_options)
        writer.add_token_list(["a", "bc", "def"])
        for key, value in (metadata or {}).items():
            writer.add_uint32(key, value)
        for name, ((type_id, weights, size), shape) in tensors.items():
            data = np.zeros(math.prod(shape) * size // weights, np.int8)
            writer.add_tensor(name, data, raw_shape=shape, raw_dtype=type_id)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    return write_model


def inspect(path, *formats):
    return inspect_model(path, formats or [load_format()])


def devices(report):
    return {(name, g.role): (g.without_series, g.with_series) for g in report.placement for name in g.tensors}


def findings(report):
    return {finding.kind: finding for finding in report.findings}


def run(*arguments):
    command = [sys.executable, "-m", "tq1gen", "inspect", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.gguf")), ids=lambda path: path.name)
def test_the_header_is_what_gguf_reads(path):
    header, reference = read_header(path), gguf.GGUFReader(path)
    assert [(t.name, t.shape, t.type_id, header.data_start + t.offset) for t in header.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type, t.data_offset) for t in reference.tensors
    ]
    for total in inspect(path).types:
        assert total.bytes == sum(t.n_bytes for t in reference.tensors if t.tensor_type.name == total.type)


def test_a_real_vocabulary_is_skipped_to_its_end(pin):
    header = read_header(pin / "models/ggml-vocab-qwen2.gguf")
    assert header.metadata["tokenizer.ggml.tokens"].length == 151_936
    assert 0 <= header.data_start - header.file_bytes < header.alignment


def test_the_series_moves_the_matrices_and_a_tied_embedding(write):
    report = inspect(write())
    assert devices(report) == {
        ("token_embd.weight", "input"): ("CPU", "GPU"),
        ("token_embd.weight", "tied output"): ("GPU", "GPU"),
        ("blk.0.attn_q.weight", "matrix"): ("CPU", "GPU"),
        ("blk.0.ffn_up_exps.weight", "matrix"): ("CPU", "GPU"),
        ("output_norm.weight", "vector"): ("GPU", "GPU"),
    }
    assert (report.gpu_bytes.without_series, report.gpu_bytes.with_series) == (64 * 210 + 1024, report.bytes)
    assert list(findings(report)) == ["needs_series"]
    assert "token_embd.weight" not in findings(report)["needs_series"].tensors


@pytest.mark.parametrize(
    ("tensors", "device"),
    [
        (TERNARY | {"output.weight": (Q6_K, (64, 256))}, "CPU"),
        (TERNARY | {"output.weight": (Q6_K, (64, 256)), "token_embd.weight": (TQ1_0, (64, 256))}, "GPU"),
        (TERNARY | {"token_embd.weight": (IQ4_NL, (64, 96))}, "CPU"),
        ({"token_embd.weight": (Q6_K, (64, 256)), "blk.0.attn_q.weight": (Q2_0, (32, 256))}, "CPU"),
        (TERNARY | {"per_layer_token_embd.weight": (Q6_K, (64, 2560))}, "CPU"),
        ({name: tensor for name, tensor in TERNARY.items() if name != "output_norm.weight"}, "CPU"),
    ],
    ids=["large", "ternary", "no get_rows", "other types", "more tables", "encoder"],
)
def test_only_a_cheap_embedding_of_a_ternary_model_moves(write, tensors, device):
    assert devices(inspect(write(tensors)))["token_embd.weight", "input"] == ("CPU", device)


def test_an_output_matrix_of_its_own_leaves_the_embedding_one_use(write):
    placed = devices(inspect(write(TERNARY | {"output.weight": (Q2_0, (64, 256))})))
    assert placed["output.weight", "matrix"] == ("GPU", "GPU")
    assert ("token_embd.weight", "tied output") not in placed


def test_bitnet_computes_its_logits_where_its_input_is(write):
    assert devices(inspect(write(architecture="bitnet")))["token_embd.weight", "tied output"] == ("CPU", "GPU")


@pytest.mark.parametrize(
    ("block", "row", "expected"),
    [(IQ4_NL, 256, ("GPU", "GPU")), (IQ4_NL, 96, ("CPU", "CPU")), (TQ1_0, 256, ("CPU", "GPU"))],
)
def test_a_table_within_a_layer_needs_get_rows(write, block, row, expected):
    name = "blk.12.nextn.embed_tokens.weight"
    assert devices(inspect(write({name: (block, (8, row))}))) == {(name, "lookup"): expected}


def test_a_type_outside_the_series_stays_on_the_cpu(write):
    report = inspect(write({"blk.0.attn_q.weight": (TQ2_0, (8, 256))}))
    assert report.gpu_bytes.with_series == 0
    assert "--format" in findings(report)["no_kernel"].message


def test_rows_that_made_llama_quantize_fall_back(write):
    fallen = {"blk.0.ffn_down.weight": (Q4_0, (8, 8640)), "blk.0.ssm_conv1d.weight": (F32, (8, 4))}
    finding = findings(inspect(write(TERNARY | fallen)))["unfit_rows"]
    assert finding.tensors == ("blk.0.ffn_down.weight",)
    assert "Rows of 8640 weights" in finding.message


def test_a_format_without_tensor_core_kernels_is_pointed_out(write):
    fields, runs = (
        [{"name": "d", "scale": "f16"}, {"name": "qs", "bytes": 8}],
        [{"field": "qs", "offset": 0, "bytes": 8, "digits": 4}],
    )
    small = Format(**PQ2_0_SPEC | {"name": "my", "type_id": 200, "weights": 32, "fields": fields, "runs": runs})
    report = inspect(write({"output.weight": ((200, 32, 10), (16, 128))}), small)
    assert findings(report)["portable_only"].tensors == ("output.weight",)


def test_ragged_rows_do_not_load(write):
    report = inspect(write(TERNARY | {"blk.0.ffn_up.weight": (TQ1_0, (8, 3200))}))
    assert findings(report)["ragged_rows"].tensors == ("blk.0.ffn_up.weight",)
    assert report.gpu_bytes.with_series is None


@pytest.mark.parametrize(("key", "outlook"), [("version", "older tree ignores"), ("block_size", "lacks that key")])
def test_rotated_weights(write, key, outlook):
    assert outlook in findings(inspect(write(metadata={f"prism.hadamard.{key}": 1})))["rotated_weights"].message


def test_types_of_a_fork_and_of_nobody(write):
    blocks = [PQ2_0, PTQ1_0, (200, 128, 20)]
    report = inspect(write({f"blk.{n}.attn_q.weight": (block, (16, 128)) for n, block in enumerate(blocks)}))
    assert {total.type: total.bytes for total in report.types} == {"PQ2_0": 544, "PTQ1_0": 448, "type 200": 320}
    assert [finding.kind for finding in report.findings[:3]] == ["fork_type", "fork_type", "unknown_type"]
    assert set(devices(report).values()) == {("refused", "refused")}


@pytest.mark.parametrize(("type_id", "keys"), [(142, {}), (42, {"type_id": 42}), (200, {"name": "my", "type_id": 200})])
def test_a_format_spec_puts_its_type_on_the_gpu(write, type_id, keys):
    report = inspect(write({"output.weight": ((type_id, 128, 34), (16, 128))}), Format(**PQ2_0_SPEC | keys))
    assert (report.gpu_bytes.without_series, report.gpu_bytes.with_series) == (None, 544)


@pytest.mark.parametrize(("name", "message"), [("mine", "`type_id`"), ("tq2_0", "a block of TQ2_0 has 256 in 66")])
def test_a_format_that_fits_no_type_is_refused(write, name, message):
    with pytest.raises(InputError, match=message):
        inspect(write(), Format(**PQ2_0_SPEC | {"name": name}))


def test_an_id_with_another_block_size_is_not_taken_for_truncation(write):
    report = inspect(write({f"blk.{n}.attn_q.weight": ((42, 128, 20), (64, 128)) for n in range(2)}))
    assert len(findings(report)["wrong_size"].tensors) == 2


def test_any_part_stands_for_a_split_model(write, tmp_path):
    whole = inspect(write())
    write(split_max_tensors=2, small_first_shard=True)
    parts = sorted(tmp_path.glob("model-*.gguf"))
    assert len(parts) == 3
    for part in parts:
        report = inspect(part)
        assert (report.files, report.architecture) == (list(map(str, parts)), "llama")
        assert report.placement == whole.placement


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda first, second: second.unlink(), "00002-of-00002.gguf: part 2 of 2 is missing"),
        (lambda first, second: os.truncate(second, 1000), "00002-of-00002.gguf: truncated"),
        (lambda first, second: second.write_bytes(first.read_bytes()), "does not say part 2 of 2"),
        (lambda first, second: first.rename(first.with_name("a.gguf")), "name ends in -00001-of-00002.gguf"),
    ],
)
def test_an_incomplete_split_model(write, tmp_path, spoil, message):
    write(split_max_tensors=2)
    spoil(*sorted(tmp_path.iterdir()))
    with pytest.raises(InputError, match=message):
        inspect(min(tmp_path.iterdir()))


def test_a_file_cut_anywhere_is_called_truncated(write):
    path = write()
    header = read_header(path)
    for size in [header.file_bytes - 1, *range(header.data_start + 1, 3, -1)]:
        os.truncate(path, size)
        with pytest.raises(InputError, match="truncated"):
            inspect(path)


@pytest.mark.slow
def test_any_damaged_header_byte_gives_a_report_or_a_message(write, capsys):
    path = write({"output.weight": (TQ1_0, (2, 256)), "n": (F32, (8,))}, metadata={"general.alignment": 32})
    intact, formats, refused = path.read_bytes(), [load_format()], 0
    for position in range(read_header(path).data_start):
        path.write_bytes(intact[:position] + b"\xff" + intact[position + 1 :])
        try:
            print_report(inspect(path, *formats))
            assert capsys.readouterr().out.startswith(str(path))
        except InputError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04", "not a GGUF file"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0) + bytes(64), "a name is empty"),
        (b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 8, 1 << 40), "an array has"),
    ],
)
def test_foreign_files(tmp_path, contents, message):
    (tmp_path / "model.gguf").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        inspect(tmp_path / "model.gguf")


def test_text_from_the_file_stays_text(write, capsys):
    print_report(inspect(write({"[red]:dog:\x1b[2J\n": (TQ1_0, (1, 256))}, architecture="[/b]\x9b")))
    shown = capsys.readouterr().out
    assert r"[red]:dog:\x1b[2J\n" in shown
    assert r"[/b]\x9b" in shown


@pytest.mark.slow
def test_the_command_prints_tables_or_json(write):
    path = write()
    assert "TQ1_0 matrix 8.6 kB CPU GPU the series adds a kernel" in " ".join(run(path).stdout.split())
    report = json.loads(run(path, "--json", "--format", "TQ1_0").stdout)
    assert {"type": "TQ1_0", "id": 34, "tensors": 2, "weights": 40960, "bytes": 8640} in report["types"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "message"), [("absent.gguf", "no such file"), (".", "not a regular file")])
def test_the_command_exits_2_with_one_line(tmp_path, name, message):
    result = run(tmp_path / name)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
