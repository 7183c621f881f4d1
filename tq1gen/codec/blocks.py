"""Packs and unpacks blocks in NumPy. Arrays have a row for each block.

The work is done on transposed copies, whose rows hold one byte or one weight of every block. Each step is then a
pass over long rows of small integers, which NumPy vectorizes however short the format's runs are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tq1gen.codec.layout import Span, spans_of
from tq1gen.spec import Format
from tq1gen.spec.format import SCALE_BYTES
from tq1gen.spec.packing import Packing

Bytes = NDArray[np.uint8]
_SCALE = np.dtype("<f2")


class Unpacked(NamedTuple):
    """A weight is its value times its block's scale."""

    values: NDArray[np.int8]
    scales: NDArray[np.float16]

    def weights(self) -> NDArray[np.float32]:
        return self.values.astype(np.float32) * self.scales.astype(np.float32)[:, None]


def unpack(block_format: Format, blocks: Bytes) -> Unpacked:
    packing = block_format.byte_packing
    values = unpack_digits(packing, spans_of(block_format), blocks).view(np.int8)
    values *= packing.code_step
    values -= block_format.zero_point
    scales = blocks[:, _scale_bytes(block_format)].copy().view(_SCALE)
    return Unpacked(values, scales[:, 0])


def pack(block_format: Format, values: NDArray[np.int8], scales: NDArray[np.float16]) -> Bytes:
    """Each value must be one of `block_format.values`."""
    packing, count = block_format.byte_packing, len(values)
    digits = np.add(values.T, block_format.zero_point, order="C").view(np.uint8)
    digits //= packing.code_step
    columns = np.empty((block_format.block_bytes, count), np.uint8)
    for span in spans_of(block_format):
        runs = digits[span.first : span.end].reshape(span.repeat, span.digits, span.bytes, count)
        numbers = sum(runs[:, n] * np.uint8(packing.place_values[n]) for n in range(span.digits))
        fractions = (np.asarray(numbers, np.uint16) * 256 + (packing.combinations - 1)) // packing.combinations
        columns[span.offset : span.end_offset] = fractions.reshape(span.repeat * span.bytes, count)
    columns[_scale_bytes(block_format)] = scales.astype(_SCALE)[:, None].view(np.uint8).T
    return np.ascontiguousarray(columns.T)


def unpack_digits(packing: Packing, spans: Sequence[Span], blocks: Bytes) -> Bytes:
    count = len(blocks)
    numbers = (np.ascontiguousarray(blocks.T, np.uint16) * packing.combinations >> 8).astype(np.uint8)
    digits = np.empty((spans[-1].end, count), np.uint8)
    for span in spans:
        source = numbers[span.offset : span.end_offset].reshape(span.repeat, span.bytes, count)
        runs = digits[span.first : span.end].reshape(span.repeat, span.digits, span.bytes, count)
        for n in range(span.digits):
            # NumPy vectorizes a division by a scalar, but not a remainder.
            leading = source // packing.place_values[n]
            np.subtract(leading, leading // packing.radix * packing.radix, out=runs[:, n])
    return digits.T


def _scale_bytes(block_format: Format) -> slice:
    return slice(block_format.scale_offset, block_format.scale_offset + SCALE_BYTES)
