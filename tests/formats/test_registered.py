"""Registered types at work, in a ggml that is built for the CPU with its assertions on."""

import ast
import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tq1gen.commit import Checkout
from tq1gen.resources import TEMPLATES
from tq1gen.spec import select

HERE = Path(__file__).parent
SPECS = ["ptq1_0", "pq2_0", *(str(HERE / f"{name}.yaml") for name in ("t160", "t64", "b96"))]
FORMATS = select(SPECS).formats
pytestmark = pytest.mark.slow
ROW = 3840  # whole blocks of each
each_format = pytest.mark.parametrize("block_format", FORMATS, ids=lambda block_format: block_format.name)


@pytest.fixture(scope="module")
def tree(pin, git, tmp_path_factory):
    tree = tmp_path_factory.mktemp("registered")
    git(tree, "clone", "--quiet", pin, ".")
    Checkout(tree).apply(select(SPECS))
    settings = ["CMAKE_BUILD_TYPE=None", "GGML_FATAL_WARNINGS=ON", "GGML_CCACHE=OFF"]
    settings += [f"GGML_{feature}=OFF" for feature in ("OPENMP", "LLAMAFILE", "CPU_REPACK")]
    settings += [f"LLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
    subprocess.run(["cmake", "-G", "Ninja", "-B", "build", *(f"-D{s}" for s in settings)], cwd=tree, check=True)
    subprocess.run(["cmake", "--build", "build", "--target", "ggml"], cwd=tree, check=True)
    return tree


@pytest.fixture(scope="module")
def ggml(tree):
    library = ctypes.CDLL(str(tree / "build/bin/libggml.so"))
    library.ggml_cpu_init()
    library.ggml_type_name.restype = ctypes.c_char_p
    library.ggml_validate_row_data.restype = ctypes.c_bool
    return library


def call(function, *arguments):
    """Arrays go as pointers. Every integer goes as 64 bits, which serves the narrower parameters too."""
    return function(*(a.ctypes if isinstance(a, np.ndarray) else ctypes.c_int64(a) for a in arguments))


def quantize(ggml, type_id, values):
    data = np.zeros(values.size // ggml.ggml_blck_size(type_id) * ggml.ggml_type_size(type_id), np.uint8)
    assert call(ggml.ggml_quantize_chunk, type_id, values, data, 0, 1, values.size, 0) == data.size
    return data


def dequantize(ggml, name, data, count):
    values = np.empty(count, np.float32)
    call(getattr(ggml, f"dequantize_row_{name}"), data, values, count)
    return values


def normal(seed):
    return np.random.default_rng(seed).standard_normal(ROW, np.float32)


@pytest.mark.parametrize("block_format", FORMATS[:2], ids=SPECS[:2])
def test_the_forks_literal_blocks_give_their_weights(ggml, block_format):
    [example] = block_format.examples
    block = np.frombuffer(example.data, np.uint8)
    assert tuple(dequantize(ggml, block_format.name, block, 128)) == example.weights


def test_the_quantizer_writes_the_literal_base_3_block(ggml):
    [example] = FORMATS[0].examples
    assert quantize(ggml, 143, np.array(example.weights, np.float32)).tobytes() == example.data


@each_format
def test_the_formats_own_values_survive_quantization(ggml, block_format):
    values = [value for value in block_format.values if abs(value) <= 1]
    digits = np.random.default_rng(0).choice(values, (ROW // block_format.weights, block_format.weights))
    weights = (digits * np.arange(len(digits))[:, None] / 8).astype(np.float32).ravel()  # the first block is all zero
    data = quantize(ggml, block_format.type_id, weights)
    assert np.array_equal(dequantize(ggml, block_format.name, data, ROW), weights)


@each_format
def test_the_dot_product_is_that_of_the_dequantized_rows(ggml, block_format):
    class Traits(ctypes.Structure):
        _fields_ = (
            ("from_float", ctypes.c_void_p),
            ("vec_dot", ctypes.CFUNCTYPE(None)),
            ("vec_dot_type", ctypes.c_int),
        )

    ggml.ggml_get_type_traits_cpu.restype = ctypes.POINTER(Traits)
    traits = ggml.ggml_get_type_traits_cpu(block_format.type_id).contents
    weights, activations = (
        quantize(ggml, block_format.type_id, normal(1)),
        quantize(ggml, traits.vec_dot_type, normal(2)),
    )
    result = np.zeros(1, np.float32)
    call(traits.vec_dot, ROW, result, 0, weights, 0, activations, 0, 1)
    expected = dequantize(ggml, block_format.name, weights, ROW) @ dequantize(ggml, "q8_0", activations, ROW)
    assert result[0] == pytest.approx(expected, rel=1e-4)


@each_format
def test_a_row_with_a_scale_that_is_not_finite_is_invalid(ggml, block_format):
    data = quantize(ggml, block_format.type_id, normal(3))
    assert call(ggml.ggml_validate_row_data, block_format.type_id, data, data.size)
    data[block_format.block_bytes + block_format.scale_offset :][:2].view(np.float16)[0] = np.nan
    assert not call(ggml.ggml_validate_row_data, block_format.type_id, data, data.size)


@each_format
def test_gguf_py_agrees_with_ggml(ggml, tree, tmp_path, block_format):
    values = normal(4)
    blocks = np.random.default_rng(5).integers(
        0, 256, (ROW // block_format.weights, block_format.block_bytes), np.uint8
    )
    blocks[:, block_format.scale_offset + 1] &= 0xBF  # a finite scale
    np.savez(tmp_path / "in.npz", values=values, blocks=blocks)
    name = block_format.name.upper()
    script = f"""
import gguf, gguf.scripts.gguf_convert_endian as endian, numpy as np
given, type = np.load("in.npz"), gguf.GGMLQuantizationType.{name}
np.savez("out.npz", blocks=gguf.quantize(given["values"], type), values=gguf.dequantize(given["blocks"], type))
print(int(type), int(gguf.LlamaFileType.MOSTLY_{name}), endian.byteswap_tensors[type][0][0])
"""
    environment = os.environ | {"PYTHONPATH": str(tree / "gguf-py")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    numbers = [block_format.type_id, block_format.llama_ftype_id, block_format.scale_offset]
    assert list(map(int, printed.split())) == numbers
    result = np.load(tmp_path / "out.npz")
    assert np.array_equal(result["blocks"], quantize(ggml, block_format.type_id, values))
    assert np.array_equal(result["values"].ravel(), dequantize(ggml, block_format.name, blocks, ROW))


def test_an_unused_id_looks_like_a_removed_type(ggml):
    assert [ggml.ggml_type_name(type_id) for type_id in (60, 142, 143, 300)] == [b"t64", b"pq2_0", b"ptq1_0", b"t160"]
    for type_id in (59, 61, 141, 299):
        assert (ggml.ggml_type_name(type_id), ggml.ggml_blck_size(type_id)) == (b"NO TYPE OF THIS BUILD", 0)


def test_a_backend_declines_a_registered_type_until_it_opts_in(tree, tmp_path):
    includes = [f"-I{folder}" for folder in (tree / "ggml/include", tree / "ggml/src", TEMPLATES / "register")]
    libraries = [f"-L{tree}/build/bin", f"-Wl,-rpath,{tree}/build/bin", "-lggml-base"]
    subprocess.run(["c++", "-std=c++17", *includes, HERE / "backend.cpp", *libraries], cwd=tmp_path, check=True)
    answers = {type_id: subprocess.check_output([tmp_path / "a.out", str(type_id)]) for type_id in (35, 142, 300)}
    assert answers[35] == b"holds=1 untaught=1 taught=1"
    assert answers[142] == answers[300] == b"holds=1 untaught=0 taught=1"


def test_bench_times_each_type(tree):
    command = [sys.executable, "-m", "tq1gen", "bench", "--build", tree / "build", "--cpu", "--json"]
    command += ["--path", "default", "--rotate-mb", "0", "--op", f"8x{ROW}/2of4:2"]
    report = json.loads(subprocess.check_output([*command, *(f"--format={spec}" for spec in SPECS)]))
    statuses = {result["type"]: result["status"] for result in report["results"]}
    assert [statuses[block_format.name] for block_format in FORMATS] == ["ok"] * len(FORMATS)


def test_the_hooks_for_bitnet_compile(tree):
    """tests/bitnet/ runs them, but only where a whole libllama has been built."""
    sources = ["src/llama-arch.cpp", "src/llama-model-loader.cpp", "src/models/bitnet.cpp"]
    assert all("llama-bitnet.h" in (tree / source).read_text() for source in sources)
    includes = ["-Isrc", "-Iinclude", "-Iggml/include"]
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", "-Wall", "-Werror", "-Wno-unused-function", *includes, *sources],
        cwd=tree,
        check=True,
    )
    ast.parse((tree / "conversion/bitnet_b158.py").read_text())
