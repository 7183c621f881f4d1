"""The header of one GGUF file.

gguf.GGUFReader builds several arrays for each token of a vocabulary, which takes seconds, and it raises on the very
files that need explaining: those with unknown types or ragged rows. So only its tables are used here.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf import GGUFValueType

from tq1gen.errors import InputError

_MAGIC = gguf.GGUF_MAGIC.to_bytes(4, "little")
_LOOKALIKES = {
    b"version https://git-lfs": "It is a Git LFS pointer; run `git lfs pull`.",
    b"<": "It looks like a web page; download the file itself.",
}
_UINT32, _UINT64 = struct.Struct("<I"), struct.Struct("<Q")
_SCALARS: dict[int, np.dtype[np.generic]] = {
    kind: np.dtype(scalar).newbyteorder("<") for kind, scalar in gguf.GGUFReader.gguf_scalar_to_np.items()
}
_MAX_DIMENSIONS = 4
# Both are far above any real file's, and keep a damaged count from sending the reader through the weights.
_MAX_TEXT_BYTES = 65_535
_MAX_STRINGS = 5_000_000


@dataclass(frozen=True)
class Skipped:
    """An array or a long text, of which only the length was read."""

    length: int


Value = int | float | str | Skipped


@dataclass(frozen=True)
class TensorEntry:
    name: str
    shape: tuple[int, ...]  # innermost first, as in ggml
    type_id: int
    offset: int  # from the start of the data
    name_at: slice  # the bytes of the file that hold the name


@dataclass(frozen=True)
class Header:
    """Its names and texts are safe to print: control characters are spelt as escapes."""

    path: Path
    metadata: dict[str, Value]
    tensors: tuple[TensorEntry, ...]
    alignment: int
    data_start: int
    file_bytes: int
    metadata_at: slice  # the bytes of the file that hold all keys and values
    values_at: dict[str, slice]  # those that hold each value, after its type


def read_header(path: Path) -> Header:
    if not path.is_file():  # opening a pipe would wait for its writer
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}; name a GGUF model")
    with path.open("rb") as file:
        start = file.read(64)
        if not start.startswith(_MAGIC):
            hints = [hint for prefix, hint in _LOOKALIKES.items() if start.lstrip().startswith(prefix)]
            cause = "it does not start with `GGUF`" if start else "it is empty"
            raise InputError(" ".join([f"{path}: not a GGUF file, since {cause}.", *hints]))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(path, data).header()


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path = path
        self._data = data
        self._position = len(_MAGIC)

    def header(self) -> Header:
        self._check_version()
        tensor_count, key_count = self._integer(_UINT64), self._integer(_UINT64)
        metadata: dict[str, Value] = {}
        values_at: dict[str, slice] = {}
        metadata_start = self._position
        for _ in range(key_count):
            key = self._name()
            if key in metadata:
                raise self._damaged(f"the key `{key}` is there twice")
            kind = self._integer(_UINT32)
            value_start = self._position
            metadata[key] = self._value(kind)
            values_at[key] = slice(value_start, self._position)
        metadata_at = slice(metadata_start, self._position)
        tensors = tuple(self._tensor() for _ in range(tensor_count))
        alignment = metadata.get(gguf.Keys.General.ALIGNMENT, gguf.GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
            raise self._damaged("the alignment is not a power of 2")
        data_start = gguf.GGUFWriter.ggml_pad(self._position, alignment)
        return Header(self._path, metadata, tensors, alignment, data_start, len(self._data), metadata_at, values_at)

    def _check_version(self) -> None:
        version = self._integer(_UINT32)
        if version and version & 0xFFFF == 0:
            raise InputError(f"{self._path}: a big-endian GGUF, which no CUDA host loads; get the little-endian file")
        if version not in gguf.READER_SUPPORTED_VERSIONS:
            known = " and ".join(map(str, gguf.READER_SUPPORTED_VERSIONS))
            raise InputError(f"{self._path}: GGUF version {version}, but only {known} can be read; convert it again")

    def _tensor(self) -> TensorEntry:
        start = self._position + _UINT64.size
        name = self._name()
        name_at = slice(start, self._position)
        dimensions = self._integer(_UINT32)
        if dimensions > _MAX_DIMENSIONS:
            raise self._damaged(f"`{name}` has {dimensions} dimensions")
        shape = tuple(self._integer(_UINT64) for _ in range(dimensions)) or (1,)
        return TensorEntry(name, shape, self._integer(_UINT32), self._integer(_UINT64), name_at)

    def _value(self, kind: int) -> Value:
        if kind == GGUFValueType.STRING:
            return self._text()
        if kind == GGUFValueType.ARRAY:
            return self._array()
        scalar = self._scalar_type(kind)
        number: int | float = np.frombuffer(self._take(scalar.itemsize), scalar).tolist()[0]
        return number

    def _array(self) -> Skipped:
        kind, length = self._integer(_UINT32), self._integer(_UINT64)
        if kind == GGUFValueType.STRING:
            self._skip_strings(length)
        else:
            self._skip(length * self._scalar_type(kind).itemsize)
        return Skipped(length)

    def _skip_strings(self, count: int) -> None:
        if count > _MAX_STRINGS:
            raise self._damaged(f"an array has {count} strings")
        # Nearly all of the time goes here, hence the local names and the single check of bounds.
        data, end, length_at, length_bytes = self._data, self._position, _UINT64.unpack_from, _UINT64.size
        try:
            for _ in range(count):
                end += length_bytes + length_at(data, end)[0]
        except (struct.error, OverflowError) as error:
            raise self._truncated() from error
        self._skip(end - self._position)

    def _scalar_type(self, kind: int) -> np.dtype[np.generic]:
        if kind not in _SCALARS:
            raise self._damaged(f"a value has the type {kind}")
        return _SCALARS[kind]

    def _name(self) -> str:
        name = self._text()
        if not name or isinstance(name, Skipped):
            raise self._damaged("a name is empty or far too long")
        return name

    def _text(self) -> str | Skipped:
        length = self._integer(_UINT64)
        if length > _MAX_TEXT_BYTES:
            self._skip(length)
            return Skipped(length)
        return printable(self._take(length).decode(errors="backslashreplace"))

    def _integer(self, layout: struct.Struct) -> int:
        return int(layout.unpack(self._take(layout.size))[0])

    def _take(self, size: int) -> bytes:
        self._skip(size)
        return self._data[self._position - size : self._position]

    def _skip(self, size: int) -> None:
        if self._position + size > len(self._data):
            raise self._truncated()
        self._position += size

    def _truncated(self) -> InputError:
        return InputError(
            f"{self._path}: truncated or damaged: the header runs past the file's {len(self._data):,} bytes. "
            "Download it again."
        )

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self._path}: damaged header near byte {self._position:,}: {cause}. Download it again.")
