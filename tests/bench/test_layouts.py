"""The files that are written from a layout."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from tq1gen.bench.model_store import ModelStore
from tq1gen.bench.suite import load_suite
from tq1gen.layouts.model_file import RandomModel, write_model, write_splits
from tq1gen.layouts.tensors import tensors_of
from tq1gen.runner.device import Device

SUITE = load_suite(Path(__file__).parent / "tiny_layouts.yaml")
GIB = 1 << 30


@pytest.fixture
def written(worker, tmp_path):
    """written(name, type, **changes) is the file's fields and its tensors, by their names."""

    def write(name, type_name, **changes):
        worker.call(write_model, SUITE.model(name).model_copy(update=changes), type_name, tmp_path / type_name)
        reader = gguf.GGUFReader(tmp_path / type_name)
        fields = {key: field.contents() for key, field in reader.fields.items()}
        return fields, {tensor.name: tensor for tensor in reader.tensors}

    return write


@pytest.fixture
def model_file(worker):
    return lambda name, type_name: RandomModel(SUITE.model(name), type_name, worker.call(Device.describe).types)


def weights(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize(
    ("name", "billions"),
    [("bonsai2-27b", 26.9), ("bonsai2-9b", 8.95), ("bonsai2-4b", 4.21), ("bonsai2-2b", 1.88), ("maple-20b", 20.2)],
)
def test_a_published_layout_has_the_size_of_its_model(name, billions):
    count = sum(math.prod(tensor.shape) for tensor in tensors_of(SUITE.model(name)))
    assert count / 1e9 == pytest.approx(billions, rel=0.005)


@pytest.mark.slow
def test_a_small_model_has_the_same_independent_weights_in_each_type(written):
    (_, tensors), (_, floats) = written("moe", "tq1_0"), written("moe", "f16")
    assert list(tensors["blk.0.attn_q.weight"].shape) == [256, 512]
    assert tensors["blk.0.ffn_gate_inp.weight"].tensor_type == gguf.GGMLQuantizationType.F32
    assert all(np.array_equal(weights(tensor), weights(floats[name])) for name, tensor in tensors.items())

    rows = np.concatenate([weights(tensors[f"blk.0.ffn_{role}_exps.weight"]) for role in ("gate", "up")])
    rows = rows.reshape(-1, 256)
    assert len(np.unique(np.sign(rows), axis=0)) == len(rows) == 2 * 4 * 256
    digits, counts = np.unique(rows / np.abs(rows).max(axis=1, keepdims=True), return_counts=True)
    assert list(digits) == [-1, 0, 1]
    assert counts / rows.size == pytest.approx(1 / 3, abs=0.01)
    assert np.linalg.norm(rows, axis=1).mean() == pytest.approx(1, rel=0.05)  # so a product keeps its input's size


@pytest.mark.slow
def test_a_bitnet_model_has_sub_norms_and_scales_but_no_output_matrix(written):
    _, tensors = written("dense", "tq1_0", architecture="bitnet")
    assert [tensor.n_elements for name, tensor in tensors.items() if name.endswith(".scale")] == [1] * 7 * 2
    assert [tensors[f"blk.1.{part}_sub_norm.weight"].n_elements for part in ("attn", "ffn")] == [256, 768]
    assert "output.weight" not in tensors


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hybrid", "windowed"])
def test_llama_cpp_knows_every_key_and_tensor(written, pin, name):
    fields, tensors = written(name, "tq2_0")
    names = (pin / "src/llama-arch.cpp").read_text()
    for key in fields:
        assert key.startswith("GGUF.") or f'"{key.replace(fields["general.architecture"] + ".", "%s.")}"' in names
    for tensor in tensors:
        stem = tensor.removesuffix(".weight").removesuffix(".bias")
        assert f'"{stem.replace(".0.", ".%d.").replace(".1.", ".%d.")}"' in names


@pytest.mark.slow
def test_a_rotated_hybrid_has_its_types_its_signs_and_decay(written):
    fields, tensors = written("hybrid", "tq2_0")
    ternary = {name for name, tensor in tensors.items() if tensor.tensor_type == gguf.GGMLQuantizationType.TQ2_0}
    assert fields["prism.hadamard.inverse_weight_names"] == ["token_embd.weight"]
    assert set(fields["prism.hadamard.weight_names"]) == ternary - {"token_embd.weight"}
    assert fields["prism.hadamard.sign_widths"] == [256, 512, 768]
    assert sorted(set(fields["prism.hadamard.sign_values"])) == [-1, 1]
    assert len(fields["prism.hadamard.sign_values"]) == 256 + 512 + 768
    assert (fields["prism.hadamard.version"], "output.weight" in tensors) == (2, False)
    assert [tensors[f"blk.0.ssm_{role}.weight"].tensor_type.name for role in ("alpha", "beta")] == ["BF16", "F32"]
    decay = np.exp(tensors["blk.0.ssm_a"].data * np.log1p(np.exp(tensors["blk.0.ssm_dt.bias"].data)))
    assert ((decay > 0.2) & (decay < 1)).all()
    assert len(set(fields["tokenizer.ggml.tokens"])) == 2100


@pytest.mark.slow
def test_splits_hold_each_tensor_once(worker, model_file, tmp_path):
    model, paths = model_file("dense", "tq1_0"), [tmp_path / str(number) for number in range(3)]
    worker.call(write_splits, model, paths)
    readers = [gguf.GGUFReader(path) for path in paths]
    assert [reader.fields["split.no"].contents() for reader in readers] == [0, 1, 2]
    assert [tensor.name for reader in readers for tensor in reader.tensors] == [one.name for one in model.tensors]
    assert sum(tensor.n_bytes for reader in readers for tensor in reader.tensors) == model.size


@pytest.mark.slow
@pytest.mark.parametrize(("disk", "spare"), [(5 * GIB, GIB), (60 * GIB, 6 * GIB), (4000 * GIB, 10 * GIB)])
def test_the_store_never_fills_the_disk_and_evicts_only_its_own(model_file, tmp_path, monkeypatch, disk, spare):
    store = ModelStore(tmp_path)
    small, medium, large = (store.place(model_file("dense", name), b"") for name in ("tq1_0", "q2_0", "f16"))
    (tmp_path / "mine.gguf").write_bytes(b"GGUF")
    writes = []

    def usage(folder):
        room = spare + medium.model.size + small.model.size // 2
        return SimpleNamespace(total=disk, free=room - sum(path.stat().st_size for path in folder.iterdir()))

    def write(model, paths):
        writes.append(model.type_name)
        paths[0].write_bytes(bytes(model.size))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    assert store.provide([small, medium, large], write) == [small]
    assert store.provide([large], write) == []
    assert store.provide([medium, small], write) == [small]
    assert store.provide([medium, large], write) == [medium]
    assert writes == ["tq1_0", "q2_0"]
    assert set(tmp_path.iterdir()) == {*medium.paths, tmp_path / "mine.gguf"}
