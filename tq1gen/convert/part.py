"""The bytes of one converted file.

gguf.GGUFWriter wants each tensor in memory and encodes the metadata anew, so the header is put together here, from
the input's own bytes.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import gguf
import numpy as np

from tq1gen.codec.blocks import Bytes
from tq1gen.convert import i2_s
from tq1gen.convert.tensors import PackedTensor, scale_name, stored
from tq1gen.inspect.header import Header
from tq1gen.inspect.model import Model
from tq1gen.spec import Format


@dataclass(frozen=True)
class Target:
    format: Format
    type_id: int

    @property
    def file_type(self) -> int:
        member = gguf.LlamaFileType.__members__.get(f"MOSTLY_{self.format.name.upper()}")
        number = self.format.llama_ftype_id if member is None else int(member)
        return self.type_id if number is None else number


@dataclass(frozen=True)
class _Entry:
    name: bytes
    shape: tuple[int, ...]
    type_id: int
    size: int
    data: Iterable[Bytes]  # read only when it is written


class Part:
    """The counterpart of one file of the model: the same tensors in the same order. It can be read once."""

    def __init__(self, header: Header, model: Model, packed: Mapping[str, PackedTensor], target: Target) -> None:
        self._header = header
        with header.path.open("rb") as file:
            self._old_header = file.read(header.data_start)
        self._entries = list(self._plan(model, packed, target))
        # Only these keys describe what a conversion changes.
        added = sum(each.wide_scale is not None for each in packed.values())
        numbers = {
            gguf.Keys.General.FILE_TYPE: target.file_type,
            gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT: len(model.tensors) + added,
        }
        self._new_header = self._preamble() + self._metadata(numbers) + b"".join(self._tensor_records())

    @property
    def size(self) -> int:
        return self._padded(len(self._new_header)) + sum(self._padded(entry.size) for entry in self._entries)

    def pieces(self) -> Iterator[bytes | memoryview]:
        yield self._new_header
        yield self._padding(len(self._new_header))
        for entry in self._entries:
            yield from (piece.data for piece in entry.data)
            yield self._padding(entry.size)

    def _plan(self, model: Model, packed: Mapping[str, PackedTensor], target: Target) -> Iterator[_Entry]:
        tensors = {tensor.name: tensor for tensor in model.tensors}
        for entry in self._header.tensors:
            name, tensor = self._old_header[entry.name_at], tensors[entry.name]
            if not (source := packed.get(entry.name)):
                yield _Entry(name, entry.shape, entry.type_id, tensor.bytes, stored(tensor))
                continue
            size = tensor.weights // target.format.weights * target.format.block_bytes
            yield _Entry(name, entry.shape, target.type_id, size, source.repacked(target.format))
            if source.wide_scale is not None:
                scale = np.array([source.wide_scale], i2_s.SCALE).view(np.uint8)
                yield _Entry(scale_name(name), (1,), gguf.GGMLQuantizationType.F32, len(scale), [scale])

    def _preamble(self) -> bytes:
        counts = len(self._entries), len(self._header.metadata)
        return struct.pack("<IIQQ", gguf.GGUF_MAGIC, gguf.GGUF_VERSION, *counts)

    def _metadata(self, numbers: Mapping[str, int]) -> bytes:
        data = bytearray(self._old_header)
        for key, number in numbers.items():
            place = self._header.values_at.get(key)
            if place and isinstance(self._header.metadata[key], int) and (width := len(data[place])) > 1:
                data[place] = number.to_bytes(width, "little")
        return bytes(data[self._header.metadata_at])

    def _tensor_records(self) -> Iterator[bytes]:
        offset = 0
        for entry in self._entries:
            layout = f"<Q{len(entry.name)}sI{len(entry.shape)}QIQ"
            yield struct.pack(
                layout, len(entry.name), entry.name, len(entry.shape), *entry.shape, entry.type_id, offset
            )
            offset += self._padded(entry.size)

    def _padded(self, size: int) -> int:
        return gguf.GGUFWriter.ggml_pad(size, self._header.alignment)

    def _padding(self, size: int) -> bytes:
        return bytes(self._padded(size) - size)
