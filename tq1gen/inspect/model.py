"""A model's tensors with their types and sizes, over all of its files."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import gguf

from tq1gen.errors import InputError
from tq1gen.inspect.header import Header, TensorEntry, Value
from tq1gen.inspect.splits import read_parts
from tq1gen.inspect.upstream import BlockType


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    type_id: int
    block: BlockType | None  # None for an unknown id
    bytes: int
    misplaced: bool  # whether the file gives it more or less room than its type takes

    @property
    def type_name(self) -> str:
        return self.block.name if self.block else f"type {self.type_id}"

    @property
    def row(self) -> int:
        return self.shape[0]

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def is_ragged(self) -> bool:
        return self.block is not None and self.row % self.block.weights != 0


@dataclass(frozen=True)
class Model:
    files: tuple[Path, ...]
    metadata: Mapping[str, Value]
    tensors: tuple[Tensor, ...]

    @property
    def architecture(self) -> str | None:
        value = self.metadata.get(gguf.Keys.General.ARCHITECTURE)
        return value if isinstance(value, str) else None


def read_model(path: Path, types: Mapping[int, BlockType]) -> Model:
    parts = read_parts(path)
    tensors = tuple(tensor for part in parts for tensor in _tensors(part, types))
    for name, count in Counter(tensor.name for tensor in tensors).items():
        if count > 1:
            raise InputError(f"{path}: damaged header: the tensor `{name}` is there {count} times. Download it again.")
    return Model(tuple(part.path for part in parts), parts[0].metadata, tensors)


def _tensors(header: Header, types: Mapping[int, BlockType]) -> list[Tensor]:
    entries = sorted(header.tensors, key=lambda entry: entry.offset)
    if not entries:
        return []
    tensors = []
    for entry, following in pairwise(entries):
        block, room = types.get(entry.type_id), following.offset - entry.offset
        size = _size(entry, block)
        misplaced = size is not None and gguf.GGUFWriter.ggml_pad(size, header.alignment) != room
        stored = room if size is None or misplaced else size
        tensors.append(Tensor(entry.name, entry.shape, entry.type_id, block, stored, misplaced))

    last = entries[-1]
    block, start = types.get(last.type_id), header.data_start + last.offset
    # Where an id has proved to mean another block size, a short last tensor is no sign of a short file.
    size_is_known = not any(tensor.misplaced and tensor.type_id == last.type_id for tensor in tensors)
    size = _size(last, block) if size_is_known else None
    needed = start + (1 if size is None else size)
    if needed > header.file_bytes:
        raise InputError(
            f"{header.path}: truncated: it has {header.file_bytes:,} bytes, but its tensors need "
            f"{'at least ' if size is None else ''}{needed:,}. Download it again."
        )
    stored = header.file_bytes - start if size is None else size
    return [*tensors, Tensor(last.name, last.shape, last.type_id, block, stored, not size_is_known)]


def _size(entry: TensorEntry, block: BlockType | None) -> int | None:
    """None if the header does not settle it: the type is unknown, or rows end within a block."""
    if block is None or entry.shape[0] % block.weights:
        return None
    return math.prod(entry.shape) // block.weights * block.bytes
