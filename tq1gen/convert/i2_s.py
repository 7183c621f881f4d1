"""I2_S, as quantize_i2_s writes it in src/ggml-bitnet-mad.cpp of microsoft/BitNet.

A byte holds four 2-bit digits, the first in its top bits. The bytes form runs, and one F32 scale follows the whole
tensor. A weight is (digit - 1) * scale.
"""

import numpy as np

from tq1gen.codec.blocks import Bytes, Unpacked, unpack_digits
from tq1gen.codec.layout import Span
from tq1gen.convert.repack import Damage, Encoding
from tq1gen.inspect.upstream import BlockType
from tq1gen.spec.packing import Packing

READER = "i2_s"  # the `read_as` of its type in specs/upstream/
GROUPS = (128, 64)  # the weights in a run: as published and as written on x86, and as written on Arm
SCALE = np.dtype("<f4")

_PACKING = Packing(radix=4, place_values=(64, 16, 4, 1))


def encoding(block: BlockType, group: int, scale: np.float16) -> Encoding:
    """Gives every block this scale."""
    digits = _PACKING.digits_per_byte
    span = Span(first=0, offset=0, bytes=group // digits, digits=digits, repeat=block.weights // group)

    def unpack(blocks: Bytes) -> Unpacked:
        values = unpack_digits(_PACKING, [span], blocks).view(np.int8) - np.int8(1)
        # Its dequantizer reads the digit 3 as 0 and its dot product as 2, so such a weight has no one value.
        if values.max() > 1:
            raise Damage("the digit 3, which I2_S does not use")
        return Unpacked(values, np.full(len(blocks), scale))

    return Encoding(block.weights, block.bytes, unpack)
