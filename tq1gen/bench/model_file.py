"""A GGUF with a real model's shape and random ternary weights."""

import hashlib
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast

import gguf
import numpy as np
from gguf import MODEL_TENSOR as TENSOR

from tq1gen.bench.suite import ModelShape
from tq1gen.runner.ggml import WeightType
from tq1gen.runner.ops import Experts, Op
from tq1gen.runner.pool import MATRIX_SCALE, Pool

# Random attention averages over the tokens, so layer by layer they would all come to look alike and go to the same
# few experts. An embedding far larger than what the layers add keeps them apart.
EMBEDDING_SCALE = 32.0

FILE_PREFIX = "tq1gen-bench-"
_REVISION = 1  # raise it with any change to the files' contents, so that cached ones are not used
_CONTEXT_LENGTH = 32768
_NORM_EPSILON = 1e-6
_FLOAT_TENSORS = {
    TENSOR.ATTN_NORM,
    TENSOR.ATTN_Q_NORM,
    TENSOR.ATTN_K_NORM,
    TENSOR.ATTN_SUB_NORM,
    TENSOR.FFN_NORM,
    TENSOR.FFN_SUB_NORM,
    TENSOR.OUTPUT_NORM,
    TENSOR.FFN_GATE_INP,  # llama-quantize leaves the router in float32 too
}


@dataclass(frozen=True)
class _Tensor:
    role: TENSOR
    shape: tuple[int, ...]  # outermost first, as in numpy
    layer: int | None = None
    part: Literal["weight", "scale"] = "weight"

    @property
    def is_float(self) -> bool:
        return self.part == "scale" or self.role in _FLOAT_TENSORS

    @property
    def name(self) -> str:
        return gguf.TENSOR_NAMES[self.role].format(bid=self.layer) + f".{self.part}"

    def bytes_in(self, weight_type: WeightType) -> int:
        count = math.prod(self.shape)
        return count * np.float32().itemsize if self.is_float else weight_type.bytes_of(count)


@dataclass(frozen=True)
class _PooledMatrix:
    """Stands in for an array as gguf's own lazy tensors do, so that no matrix is ever held in memory."""

    pool: Pool
    first_block: int
    nbytes: int

    def tofile(self, file: BinaryIO) -> None:
        for chunk in self.pool.chunks(self.nbytes, self.first_block):
            file.write(chunk.data)


@dataclass(frozen=True, eq=False)
class ModelFile:
    shape: ModelShape
    matrices: Pool
    embedding: Pool

    @cached_property
    def size(self) -> int:
        """The tensors' bytes; the header adds a few dozen kilobytes."""
        return sum(tensor.bytes_in(self.matrices.type) for tensor in _tensors(self.shape))

    @cached_property
    def name(self) -> str:
        """Differs for different contents."""
        digest = hashlib.sha256(f"{_REVISION} {self.shape.model_dump_json()} {self.matrices.type}".encode())
        digest.update(self.matrices.blocks.data)
        digest.update(self.embedding.blocks.data)
        stem = re.sub(r"[^\w-]", "_", f"{self.shape.name[:64]}-{self.matrices.type.name}", flags=re.ASCII)
        return f"{FILE_PREFIX}{stem}-{digest.hexdigest()[:8]}.gguf"

    def write(self, path: Path) -> None:
        weight_type = self.matrices.type
        writer = gguf.GGUFWriter(path, self.shape.architecture)
        _add_metadata(writer, self.shape)
        tensors = list(_tensors(self.shape))
        for tensor in tensors:
            # A bare id with a shape in weights, as the gguf package may not know the type.
            type_id = None if tensor.is_float else cast(gguf.GGMLQuantizationType, weight_type.id)
            size = tensor.bytes_in(weight_type)
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), size, type_id)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for seed, tensor in enumerate(tensors):
                writer.write_tensor_data(self._contents(tensor, seed))
        finally:
            writer.close()

    def _contents(self, tensor: _Tensor, seed: int) -> Any:
        if tensor.role == TENSOR.FFN_GATE_INP:
            return np.random.default_rng(seed).standard_normal(tensor.shape, dtype=np.float32) * MATRIX_SCALE
        if tensor.is_float:
            return np.ones(tensor.shape, dtype=np.float32)
        pool = self.embedding if tensor.role == TENSOR.TOKEN_EMBD else self.matrices
        return _PooledMatrix(pool, random.Random(seed).getrandbits(32), tensor.bytes_in(pool.type))


def products(shape: ModelShape) -> set[Op]:
    """The ops on ternary weights that generating a token takes."""
    experts = Experts(shape.experts_used, shape.experts)
    return {
        Op(tensor.shape[-2], tensor.shape[-1], 1, experts if len(tensor.shape) == 3 else None)
        for tensor in _tensors(shape)
        if not tensor.is_float
    }


def _tensors(shape: ModelShape) -> Iterator[_Tensor]:
    width, hidden = shape.width, shape.feed_forward
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    layer_shapes: dict[TENSOR, tuple[int, ...]] = {
        TENSOR.ATTN_NORM: (width,),
        TENSOR.ATTN_Q: (queries, width),
        TENSOR.ATTN_K: (keys, width),
        TENSOR.ATTN_V: (keys, width),
        TENSOR.ATTN_OUT: (width, queries),
        TENSOR.FFN_NORM: (width,),
    }
    if shape.has_head_norms:
        layer_shapes |= {TENSOR.ATTN_Q_NORM: (shape.head_width,), TENSOR.ATTN_K_NORM: (shape.head_width,)}
    if shape.is_bitnet:
        layer_shapes |= {TENSOR.ATTN_SUB_NORM: (width,), TENSOR.FFN_SUB_NORM: (hidden,)}
    if shape.experts:
        layer_shapes |= {
            TENSOR.FFN_GATE_INP: (shape.experts, width),
            TENSOR.FFN_GATE_EXP: (shape.experts, hidden, width),
            TENSOR.FFN_UP_EXP: (shape.experts, hidden, width),
            TENSOR.FFN_DOWN_EXP: (shape.experts, width, hidden),
        }
    else:
        layer_shapes |= {
            TENSOR.FFN_GATE: (hidden, width),
            TENSOR.FFN_UP: (hidden, width),
            TENSOR.FFN_DOWN: (width, hidden),
        }

    yield _Tensor(TENSOR.TOKEN_EMBD, (shape.vocabulary, width))
    for layer in range(shape.layers):
        for role, tensor_shape in layer_shapes.items():
            yield _Tensor(role, tensor_shape, layer)
            if shape.is_bitnet and role not in _FLOAT_TENSORS:
                yield _Tensor(role, (1,), layer, "scale")
    yield _Tensor(TENSOR.OUTPUT_NORM, (width,))
    if not shape.is_bitnet:
        yield _Tensor(TENSOR.OUTPUT, (shape.vocabulary, width))


def _add_metadata(writer: gguf.GGUFWriter, shape: ModelShape) -> None:
    writer.add_name(shape.name)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(_CONTEXT_LENGTH)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(_NORM_EPSILON)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
        writer.add_expert_feed_forward_length(shape.feed_forward)
