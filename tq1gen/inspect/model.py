"""A model's tensors with their types and sizes, over all of its files."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    file: Path
    start: int  # in that file

    @property
    def type_name(self) -> str:
        return self.block.name if self.block else f"type {self.type_id}"

    @property
    def read_as(self) -> str | None:
        """Set if only `convert` reads its type."""
        return self.block.read_as if self.block else None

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
    parts: tuple[Header, ...]
    tensors: tuple[Tensor, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(part.path for part in self.parts)

    @property
    def metadata(self) -> Mapping[str, Value]:
        return self.parts[0].metadata

    @property
    def architecture(self) -> str | None:
        value = self.metadata.get(gguf.Keys.General.ARCHITECTURE)
        return value if isinstance(value, str) else None


def read_model(path: Path, types: Mapping[int, BlockType], older_layouts: Sequence[BlockType] = ()) -> Model:
    parts = read_parts(path)
    for older in older_layouts:
        if _is_laid_out_as(parts, older) and not _is_laid_out_as(parts, types[older.id]):
            types = {**types, older.id: older}
    tensors = tuple(tensor for part in parts for tensor in _tensors(part, types))
    for name, count in Counter(tensor.name for tensor in tensors).items():
        if count > 1:
            raise InputError(f"{path}: damaged header: the tensor `{name}` is there {count} times. Download it again.")
    return Model(tuple(parts), tensors)


def _rooms(header: Header) -> list[tuple[TensorEntry, int]]:
    """The tensors in the order of their data, each with the bytes from its start to the next or to the file's end."""
    entries = sorted(header.tensors, key=lambda entry: entry.offset)
    ends = [entry.offset for entry in entries[1:]] + [header.file_bytes - header.data_start]
    return [(entry, end - entry.offset) for entry, end in zip(entries, ends, strict=False)]


def _fills(size: int, room: int, header: Header) -> bool:
    return gguf.GGUFWriter.ggml_pad(size, header.alignment) == room


def _is_laid_out_as(parts: Sequence[Header], block: BlockType) -> bool:
    """A file's last tensor may lack its padding, or be cut short, so it counts only if no other has the id."""
    inner: list[bool] = []
    last: list[bool] = []
    for part in parts:
        rooms = _rooms(part)
        for index, (entry, room) in enumerate(rooms, 1):
            if entry.type_id == block.id and (size := _size(entry, block)) is not None:
                (last if index == len(rooms) else inner).append(size == room or _fills(size, room, part))
    return all(inner or last or [False])


def _tensors(header: Header, types: Mapping[int, BlockType]) -> list[Tensor]:
    def tensor(entry: TensorEntry, stored: int, misplaced: bool) -> Tensor:
        block, start = types.get(entry.type_id), header.data_start + entry.offset
        return Tensor(entry.name, entry.shape, entry.type_id, block, stored, misplaced, header.path, start)

    if not header.tensors:
        return []
    *inner, (last, last_room) = _rooms(header)
    tensors = []
    for entry, room in inner:
        size = _size(entry, types.get(entry.type_id))
        misplaced = size is not None and not _fills(size, room, header)
        tensors.append(tensor(entry, room if size is None or misplaced else size, misplaced))

    # Where an id has proved to mean another block size, a short last tensor is no sign of a short file.
    size_is_known = not any(each.misplaced and each.type_id == last.type_id for each in tensors)
    size = _size(last, types.get(last.type_id)) if size_is_known else None
    needed = header.data_start + last.offset + (1 if size is None else size)
    if needed > header.file_bytes:
        raise InputError(
            f"{header.path}: truncated: it has {header.file_bytes:,} bytes, but its tensors need "
            f"{'at least ' if size is None else ''}{needed:,}. Download it again."
        )
    return [*tensors, tensor(last, last_room if size is None else size, not size_is_known)]


def _size(entry: TensorEntry, block: BlockType | None) -> int | None:
    """None if the header does not settle it: the type is unknown, or rows end within a block."""
    if block is None or entry.shape[0] % block.weights:
        return None
    return math.prod(entry.shape) // block.weights * block.bytes + block.trailer
