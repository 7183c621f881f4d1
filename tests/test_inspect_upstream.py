"""specs/upstream/llama-cpp.yaml against the pinned source, and the embedding's rule against the series'."""

import itertools
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tq1gen.inspect.block_types import block_types
from tq1gen.inspect.model import Model, Tensor
from tq1gen.inspect.placement import place_tensors
from tq1gen.inspect.upstream import load_upstream
from tq1gen.render import Renderer
from tq1gen.spec import load_format
from tq1gen.spec.catalog import Patch, load

UPSTREAM = load_upstream()
STAND_INS = Path(__file__).parent / "formats"


def type_switch(pin, op):
    """The first switch over weight types under that op in supports_op, as {type: what it returns}."""
    source = (pin / "ggml/src/ggml-cuda/ggml-cuda.cu").read_text()
    function = source.partition("static bool ggml_backend_cuda_device_supports_op(")[2]
    switch = re.search(rf"case {op}:.*?switch \(\S+->type\) {{(.*?)default:\s*return false;", function, re.DOTALL)[1]
    return {
        name: result
        for labels, result in re.findall(r"(.*?)return (.*?);", switch, re.DOTALL)
        for name in re.findall(r"case GGML_TYPE_(\w+):", labels)
    }


@pytest.mark.parametrize("op", ["GGML_OP_MUL_MAT", "GGML_OP_MUL_MAT_ID"])
def test_matrix_types_are_those_of_supports_op(pin, op):
    assert type_switch(pin, op) == dict.fromkeys(UPSTREAM.cuda.mul_mat, "true")


def test_lookup_types_are_those_of_supports_op(pin):
    super_block = re.search(r"#define QK_K (\d+)", (pin / "ggml/src/ggml-common.h").read_text())[1]
    found = {name: result.replace("QK_K", super_block) for name, result in type_switch(pin, "GGML_OP_GET_ROWS").items()}
    conditions = {name: f"op->src[0]->ne[0] % {n} == 0" for name, n in UPSTREAM.cuda.get_rows_if_multiple_of.items()}
    assert found == dict.fromkeys(UPSTREAM.cuda.get_rows, "true") | conditions


def test_every_type_of_ggml_is_known_with_its_size(pin):
    ids = re.findall(
        r"^\s+GGML_TYPE_(?!COUNT)(\w+)\s*= (\d+),", (pin / "ggml/include/ggml.h").read_text(), re.MULTILINE
    )
    constants = runpy.run_path(str(pin / "gguf-py/gguf/constants.py"))
    sizes = {member.name: size for member, size in constants["GGML_QUANT_SIZES"].items()}
    known = block_types(UPSTREAM, [])
    assert ("TQ1_0", "34") in ids
    for name, number in ids:
        block = known[int(number)]
        assert (block.name, block.fork, (block.weights, block.bytes)) == (name, None, sizes[name])


def test_input_and_lookup_tensors_are_those_of_llama_arch(pin):
    source = (pin / "src/llama-arch.cpp").read_text()
    names = dict(re.findall(r'{ *(LLM_TENSOR_\w+), *"(.*?)" *}', source))
    infos = re.findall(r"{(LLM_TENSOR_\w+), *{LLM_TENSOR_LAYER_(\w+), *GGML_OP_(\w+)}}", source)
    inputs = {names[tensor] for tensor, layer, _ in infos if layer == "INPUT"}
    assert inputs == UPSTREAM.input_tensors
    assert {names[tensor] for tensor, _, op in infos if op == "GET_ROWS"} - inputs == UPSTREAM.lookup_tensors
    assert "dev_input = { cpu_dev," in (pin / "src/llama-model.cpp").read_text()


def test_architectures_that_multiply_by_the_input_embedding(pin):
    product = re.compile(r"(build_lora_mm\(|ggml_mul_mat\(ctx0, )model\.tok_embd,")
    found = {path.stem for path in (pin / "src/models").glob("*.cpp") if product.search(path.read_text())}
    assert found == UPSTREAM.multiply_by_input_embedding


def test_the_pin_reads_the_rotation(pin):
    assert f'"{UPSTREAM.rotation_prefix}version"' in (pin / "src/llama-arch.cpp").read_text()


def test_the_architectures_are_those_of_llama_arch(pin):
    names = re.findall(r'{ LLM_ARCH_(?!UNKNOWN)\w+, *"(.*?)"', (pin / "src/llama-arch.cpp").read_text())
    assert set(names) == UPSTREAM.architectures
    assert set(UPSTREAM.series_architectures.values()) <= UPSTREAM.architectures


def test_the_scaled_tensors_get_a_scale_in_every_architecture(pin):
    names = dict(re.findall(r'{ *(LLM_TENSOR_\w+), *"(.*?)" *}', (pin / "src/llama-arch.cpp").read_text()))
    scaled = re.findall(r'create_tensor\(tn\((\w+), *"scale"(?:, i)?\), {1}', (pin / "src/llama-model.cpp").read_text())
    assert {names[tensor] for tensor in scaled} >= UPSTREAM.scaled_tensors
    assert "w_s = model.get_w_scale(w);" in (pin / "src/llama-graph.cpp").read_text()


@pytest.mark.slow
def test_the_embedding_moves_when_the_patched_llama_cpp_moves_it(pin, tmp_path):
    tq1_0, types = load_format("tq1_0"), block_types(UPSTREAM, [])
    [header] = load(Patch, "cuda-embedding").files
    (tmp_path / "llama-ternary.h").write_text(Renderer([tq1_0]).file(header.template))
    shutil.copy(STAND_INS / "loader_stand_in.h", tmp_path / "llama-model-loader.h")
    command = ["c++", "-std=c++17", "-I.", f"-I{pin}/ggml/include", STAND_INS / "embedding_rule.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)

    absent, f16, ternary = None, 1, 34
    names = ["token_embd", "blk.0.attn_q", "output", "output_norm", "per_layer_token_embd", "value_embd"]
    choices = itertools.product([f16, ternary], [f16, ternary], [absent, f16, ternary], *[[absent, f16]] * 3)
    answers = set()
    for ids in choices:
        chosen = {f"{name}.weight": type_id for name, type_id in zip(names, ids, strict=True) if type_id}
        tensors = [Tensor(name, (256, 2), id, types[id], 0, False, tmp_path, 0) for name, id in chosen.items()]
        part = SimpleNamespace(metadata={})
        [(_, placement), *_] = place_tensors(Model((part,), tuple(tensors)), UPSTREAM, {"TQ1_0"})
        theirs = subprocess.check_output([tmp_path / "a.out", *map(str, itertools.chain(*chosen.items()))], text=True)
        assert placement.with_series == theirs, chosen
        answers.add(theirs)
    assert answers == {"CPU", "GPU"}
