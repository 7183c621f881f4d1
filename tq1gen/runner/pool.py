"""Random ternary weights: a pool of quantized blocks, repeated to fill a matrix of any size."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tq1gen.runner.ggml import WeightType

# With normed inputs, this keeps the products of every layer near 1 at widths in the thousands.
MATRIX_SCALE = 0.02

_GROUP_WEIGHTS = 256
_GROUPS = 8191  # a prime, so that a matrix has this many rows before one repeats


@dataclass(frozen=True)
class Pool:
    type: WeightType
    blocks: NDArray[np.uint8]

    def chunks(self, size: int, first_block: int = 0) -> Iterator[NDArray[np.uint8]]:
        """Contiguous pieces that add up to `size` bytes, going round the pool from `first_block`."""
        start = first_block * self.type.block_bytes % self.blocks.size
        while size:
            chunk = self.blocks[start : start + size]
            yield chunk
            size -= chunk.size
            start = 0


def quantize_pool(ggml: ctypes.CDLL, weight_type: WeightType, scale: float) -> Pool:
    """The same digits for every type, with a scale near `scale` that differs from block to block."""
    row = math.lcm(_GROUP_WEIGHTS, weight_type.block_weights)
    random = np.random.default_rng(0)
    digits = random.integers(-1, 2, _GROUPS * row, dtype=np.int8).reshape(-1, weight_type.block_weights)
    weights = digits * (scale * (0.5 + random.random((len(digits), 1), dtype=np.float32)))
    importance = np.ones(row, dtype=np.float32)  # some types cannot be quantized without
    blocks = np.empty(weight_type.bytes_of(weights.size), dtype=np.uint8)
    ggml.ggml_quantize_chunk(
        weight_type.id, weights.ctypes.data, blocks.ctypes.data, 0, _GROUPS, row, importance.ctypes.data
    )
    return Pool(weight_type, blocks)
