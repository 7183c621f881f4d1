"""BitNet b1.58 2B4T in the patched llama.cpp, against the logits that write_reference.py stored.

Building libllama takes minutes, so the logits are compared only if TQ1GEN_LLAMA_BIN names the bin folder of a patched
checkout's build.
"""

import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import small_bitnet as small
from gguf_files import floats, i2_s, write_gguf

from tq1gen.convert.conversion import convert_model

HERE = Path(__file__).parent
REFERENCE = np.load(HERE / "reference.npz")
NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BITNET, small.LAYERS)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logits(pin, tmp_path_factory):
    if not (folder := os.environ.get("TQ1GEN_LLAMA_BIN")):
        pytest.skip("TQ1GEN_LLAMA_BIN is not set")
    program, libraries = tmp_path_factory.mktemp("logits") / "logits", Path(folder).resolve()
    includes, links = [f"-I{pin}/include", f"-I{pin}/ggml/include"], [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["c++", *includes, HERE / "logits.cpp", *links, "-lllama", "-o", program], check=True)

    def run(model):
        printed = subprocess.check_output([program, model, *map(str, small.TOKENS)])
        return np.array(printed.split(), float).reshape(len(small.TOKENS), -1)

    return run


def write_model(path, architecture, matrix):
    hyperparameters = {
        "vocab_size": small.VOCABULARY,
        "context_length": 256,
        "embedding_length": small.WIDTH,
        "feed_forward_length": small.FEED_FORWARD,
        "block_count": small.LAYERS,
        "attention.head_count": small.HEADS,
        "attention.head_count_kv": small.KV_HEADS,
        "attention.layer_norm_rms_epsilon": small.EPSILON,
        "rope.freq_base": small.ROPE_BASE,
    }
    metadata = {f"{architecture}.{key}": value for key, value in hyperparameters.items()}
    tensors = {}
    for name, tensor in small.tensors().items():
        words = name.split(".")
        own_name = NAMES.get_name(name) or f"blk.{words[2]}.{words[-1]}"
        tensors[f"{own_name}.weight"] = matrix(*tensor) if isinstance(tensor, tuple) else floats(tensor)
    return write_gguf(path, tensors, architecture, metadata | {"tokenizer.ggml.model": "none"})


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("architecture", "activation"), [("bitnet-b1.58", "relu2"), ("bitnet", "silu")])
def test_the_graph_is_that_of_transformers(logits, tmp_path, architecture, activation):
    model = write_model(tmp_path / "f32.gguf", architecture, lambda values, scale: floats(np.float32(values * scale)))
    assert error(logits(model), REFERENCE[activation]) < 2e-3  # the KV cache has 16 bits


def test_a_converted_i2_s_file_runs(logits, tmp_path):
    done = convert_model(write_model(tmp_path / "i2_s.gguf", "bitnet-b1.58", i2_s), tmp_path / "converted.gguf")
    assert (done.format, done.tensors, done.scale_tensors) == ("tq1_0", 14, 7)
    # ggml rounds the activations to 8 bits, so it may be about as far off as transformers is when it does that.
    bound = 1.25 * error(REFERENCE["rounded"], REFERENCE["relu2"])
    assert error(logits(done.files[0]), REFERENCE["relu2"]) < bound < error(REFERENCE["silu"], REFERENCE["relu2"]) / 3
