"""The tensors that a conversion repacks, and their data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tq1gen.codec.blocks import Bytes
from tq1gen.convert import i2_s
from tq1gen.convert.repack import Damage, Encoding, Misfit, regroup, repack
from tq1gen.errors import InputError
from tq1gen.inspect.model import Model, Tensor
from tq1gen.inspect.upstream import BlockType, Upstream, tensor_pattern
from tq1gen.spec import Format

# Large enough to hide Python's overhead, and small enough for the arrays to stay in the processor's cache. With a
# power of two, the rows of a transposition would compete for the same lines of that cache.
_CHUNK_WEIGHTS = 1_500_000
_COPY_BYTES = 1 << 22
_LISTED_WEIGHTS = 6


class DoesNotFit(Exception):
    """The message names the tensor, and says what in it the format cannot hold."""


@dataclass(frozen=True)
class PackedTensor:
    tensor: Tensor
    encoding: Encoding
    # A scale of the whole tensor that a block's 16 bits cannot hold. It becomes a tensor of its own.
    wide_scale: np.float32 | None = None

    def check_rows(self, target: Format) -> None:
        if self.tensor.row % target.weights:
            raise DoesNotFit(
                f"`{self.tensor.name}`: its rows of {self.tensor.row} weights are not a multiple of {target.weights}"
            )

    def check(self, target: Format) -> Iterator[int]:
        """Yields the size of each piece of the data as it passes."""
        done = 0
        for chunk in self._chunks(target):
            try:
                list(regroup(self.encoding, chunk, target))
            except Misfit as misfit:
                raise DoesNotFit(self._describe(done + misfit.index, misfit)) from None
            except Damage as damage:
                raise _damaged(self.tensor, str(damage)) from None
            done += len(chunk) // self.encoding.bytes * self.encoding.weights
            yield len(chunk)

    def repacked(self, target: Format) -> Iterator[Bytes]:
        try:
            for chunk in self._chunks(target):
                yield repack(self.encoding, chunk, target)
        except (Misfit, Damage):
            raise _changed(self.tensor) from None  # it has passed `check`

    def _chunks(self, target: Format) -> Iterator[Bytes]:
        source = self.encoding
        group = math.lcm(source.weights, target.weights)
        blocks = math.ceil(_CHUNK_WEIGHTS / group) * group // source.weights
        return _read(self.tensor, 0, self.tensor.weights // source.weights * source.bytes, blocks * source.bytes)

    def _describe(self, index: int, misfit: Misfit) -> str:
        row, column = divmod(index, self.tensor.row)
        distinct = [f"{weight:.4g}" for weight in np.unique(misfit.weights + 0.0)]  # the sum turns -0 into 0
        listed = ", ".join(distinct[:_LISTED_WEIGHTS]) + (", ..." if len(distinct) > _LISTED_WEIGHTS else "")
        place = f"weights {column} to {column + len(misfit.weights) - 1} of row {row}"
        return f"`{self.tensor.name}`: {place} would share one scale, but take the values {listed}"


def keep_heap() -> None:
    """Stops glibc from returning each chunk's arrays to the system, which doubles a conversion's time in page faults.

    It keeps up to twice as much as the largest allocation that it has seen freed (mallopt(3), M_MMAP_THRESHOLD).
    """
    np.empty(12 * _CHUNK_WEIGHTS, np.uint8)


def stored(tensor: Tensor) -> Iterator[Bytes]:
    return _read(tensor, 0, tensor.bytes, _COPY_BYTES)


def scale_name(name: bytes) -> bytes:
    return name.removesuffix(b".weight") + b".scale"


def packed_tensors(model: Model, upstream: Upstream, formats: Sequence[Format], i2_s_group: int) -> list[PackedTensor]:
    """Those in one of the formats, or in a type that is read as one. Refuses a file whose layout is in doubt."""
    by_name = {format.name: format for format in formats}
    packed = []
    for tensor in model.tensors:
        block = _known_block(tensor)
        name = block.read_as or block.name.lower()
        if block.read_as == i2_s.READER:
            packed.append(_with_tensor_scale(tensor, block, i2_s_group, model, upstream))
        elif name in by_name:
            packed.append(PackedTensor(tensor, Encoding.of(by_name[name])))
    return packed


def _known_block(tensor: Tensor) -> BlockType:
    if tensor.block is None:
        raise InputError(
            f"{tensor.file}: `{tensor.name}` has the unknown type {tensor.type_id}. "
            "If that is a ternary type, give --format a spec with this `type_id`."
        )
    if tensor.is_ragged:
        raise _damaged(tensor, f"rows that end within a block of {tensor.type_name}")
    if tensor.misplaced:
        raise _damaged(tensor, f"a size that does not fit {tensor.type_name}")
    return tensor.block


def _with_tensor_scale(tensor: Tensor, block: BlockType, group: int, model: Model, upstream: Upstream) -> PackedTensor:
    [data] = _read(tensor, tensor.bytes - block.trailer, i2_s.SCALE.itemsize, block.trailer)
    scale: np.float32 = data.view(i2_s.SCALE)[0]
    if not np.isfinite(scale):
        raise _damaged(tensor, "a scale that is not a finite number")
    if abs(scale) <= np.finfo(np.float16).max and np.float16(scale) == scale:
        return PackedTensor(tensor, i2_s.encoding(block, group, np.float16(scale)))
    is_taken = any(other.name.encode() == scale_name(tensor.name.encode()) for other in model.tensors)
    if is_taken or tensor_pattern(tensor.name) not in upstream.scaled_tensors:
        raise InputError(
            f"{tensor.file}: no format can hold `{tensor.name}`: its scale, {scale:.9g}, needs more than 16 bits, "
            "and llama.cpp has no place for such a scale beside this tensor. Nothing was written."
        )
    return PackedTensor(tensor, i2_s.encoding(block, group, np.float16(1)), scale)


def _read(tensor: Tensor, start: int, size: int, step: int) -> Iterator[Bytes]:
    with tensor.file.open("rb") as file:
        file.seek(tensor.start + start)
        for done in range(0, size, step):
            wanted = min(step, size - done)
            if len(data := file.read(wanted)) < wanted:
                raise _changed(tensor)
            yield np.frombuffer(data, np.uint8)


def _damaged(tensor: Tensor, what: str) -> InputError:
    return InputError(f"{tensor.file}: damaged: `{tensor.name}` has {what}. Nothing was written; download it again.")


def _changed(tensor: Tensor) -> InputError:
    return InputError(f"{tensor.file}: it changed while `{tensor.name}` was read. Nothing was written.")
