"""Random ternary weights, and a pool of their quantized blocks that is repeated to fill a matrix of any size."""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tq1gen.runner.ggml import WeightType

# With normed inputs, this keeps the products near 1 at widths in the thousands.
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
    row = math.lcm(_GROUP_WEIGHTS, weight_type.block_weights)
    weights = ternary_weights(np.random.default_rng(0), _GROUPS * row, weight_type, scale, weight_type.block_weights)
    return Pool(weight_type, quantize(ggml, weight_type, weights.reshape(_GROUPS, row)))


def ternary_weights(
    random: np.random.Generator, count: int, weight_type: WeightType, scale: float, weights_per_scale: int
) -> NDArray[np.float32]:
    """Each group has a scale of its own near `scale`. Types whose blocks divide a group get the same weights."""
    digits = random.integers(-1, 2, count, dtype=np.int8)
    if weight_type.block_bytes * 8 < weight_type.block_weights * math.log2(3):
        # A type without a zero would round every zero the same way, and so give all rows a common mean.
        digits = np.where(digits, digits, random.choice(np.array([-1, 1], np.int8), count))
    group = math.lcm(weights_per_scale, weight_type.block_weights)
    scales = (scale * (0.5 + random.random(math.ceil(count / group)))).astype(np.float16).astype(np.float32)
    weights = np.repeat(scales, group)[:count]
    weights *= digits
    return weights


def quantize(ggml: ctypes.CDLL, weight_type: WeightType, weights: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The bytes of a contiguous array's rows, as the build's own quantizer packs them."""
    row = weights.shape[-1]
    importance = np.ones(row, dtype=np.float32)  # some types cannot be quantized without
    blocks = np.empty(weight_type.bytes_of(weights.size), dtype=np.uint8)
    ggml.ggml_quantize_chunk(
        weight_type.id, weights.ctypes.data, blocks.ctypes.data, 0, weights.size // row, row, importance.ctypes.data
    )
    return blocks
