"""From blocks of one size and packing to blocks of another that hold exactly the same weights."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tq1gen.codec.blocks import Bytes, Unpacked, pack, unpack
from tq1gen.spec import Format


@dataclass(frozen=True)
class Encoding:
    """How a tensor's blocks are read."""

    weights: int
    bytes: int
    unpack: Callable[[Bytes], Unpacked]

    @classmethod
    def of(cls, block_format: Format) -> "Encoding":
        return cls(block_format.weights, block_format.block_bytes, partial(unpack, block_format))


class Misfit(Exception):
    """No scale lets a block of the target hold these weights, the first of which has this index in the data."""

    def __init__(self, index: int, weights: NDArray[np.float32]) -> None:
        self.index, self.weights = index, weights


class Damage(Exception):
    """The data holds what no quantizer writes. The message says what."""


def repack(source: Encoding, data: Bytes, target: Format) -> Bytes:
    """The data must be whole blocks of both sizes."""
    return np.stack([pack(target, *blocks) for blocks in regroup(source, data, target)], axis=1).ravel()


def regroup(source: Encoding, data: Bytes, target: Format) -> Iterator[Unpacked]:
    """A group is the fewest weights that fill blocks of both sizes. Yields the first block of each, and so on."""
    group, stretch = math.lcm(source.weights, target.weights), math.gcd(source.weights, target.weights)
    groups = data.reshape(-1, group // source.weights, source.bytes)
    parts = [source.unpack(groups[:, index]) for index in range(groups.shape[1])]
    # Both have a column for each group, as the codec works. A stretch of weights has one scale in either format.
    values = np.concatenate([part.values.T for part in parts])
    scales = np.stack([part.scales for part in parts]).repeat(source.weights // stretch, axis=0)
    if not np.isfinite(scales).all():
        raise Damage("a scale that is not a finite number")

    for first in range(0, group, target.weights):
        end = first + target.weights
        own_values, own_scales = values[first:end], scales[first // stretch : end // stretch]
        blocks = Unpacked(own_values.T, own_scales[0].copy())
        is_plain = (own_scales == own_scales[0]).all(axis=0) & _are_among(own_values, target.values)
        if len(others := np.flatnonzero(~is_plain)):
            weights = own_values[:, others] * own_scales[:, others].astype(np.float32).repeat(stretch, axis=0)
            found, fits = _find_scales(weights, target)
            if not fits.all():
                culprit = fits.argmin()
                raise Misfit(int(others[culprit]) * group + first, weights[:, culprit])
            blocks.values[others], blocks.scales[others] = found
        yield blocks


def _are_among(columns: NDArray[np.int8] | NDArray[np.float32], values: tuple[int, ...]) -> NDArray[np.bool]:
    """For each column of whole numbers. np.isin is many times slower."""
    lowest, highest = min(values), max(values)
    are_among: NDArray[np.bool] = (columns.min(axis=0) >= lowest) & (columns.max(axis=0) <= highest)
    for gap in set(range(lowest, highest)) - set(values):
        are_among &= (columns != gap).all(axis=0)
    return are_among


def _find_scales(weights: NDArray[np.float32], target: Format) -> tuple[Unpacked, NDArray[np.bool]]:
    """Blocks for these columns, and which of them hold their weights.

    The largest weight is the scale times one of the target's values, so those few scales are all that can fit.
    Nothing here rounds unseen: a weight has at most 13 significant bits, and the product is compared with it.
    """
    peaks = np.abs(weights).max(axis=0)
    values = np.full(weights.shape, min(target.values, key=abs), np.int8)
    scales = np.zeros(len(peaks), np.float16)
    fits = peaks == 0
    for sign, magnitude in product((1, -1), sorted({abs(value) for value in target.values} - {0})):
        left = np.flatnonzero(~fits)
        with np.errstate(all="ignore"):  # a scale may overflow or vanish in 16 bits, and then does not fit
            tried = (sign * peaks[left] / magnitude).astype(np.float16)
            multiples = np.rint(weights[:, left] / tried)
            is_exact = _are_among(multiples, target.values) & (multiples * tried == weights[:, left]).all(axis=0)
        found = left[is_exact]
        values[:, found], scales[found], fits[found] = multiples[:, is_exact], tried[is_exact], True
    return Unpacked(values.T, scales), fits
