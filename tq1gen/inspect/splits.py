"""The files that one model is split into."""

import re
from pathlib import Path

import gguf

from tq1gen.errors import InputError
from tq1gen.inspect.header import Header, read_header

_KEYS = gguf.Keys.Split


def read_parts(path: Path) -> list[Header]:
    """The headers of all parts in order, given any of them. The first holds the model's metadata."""
    given = read_header(path)
    index, count = _numbering(given)
    if count <= 1:
        return [given]
    suffix = gguf.SHARD_NAME_FORMAT.format("", index + 1, count)
    if not path.name.endswith(suffix):
        raise InputError(f"{path}: part {index + 1} of {count}; the others are found only if its name ends in {suffix}")

    parts = []
    for number in range(1, count + 1):
        sibling = path.with_name(gguf.SHARD_NAME_FORMAT.format(path.name.removesuffix(suffix), number, count))
        if not sibling.exists():
            raise InputError(f"{sibling}: part {number} of {count} is missing; download it into this folder")
        part = given if sibling == path else read_header(sibling)
        if _numbering(part) != (number - 1, count):
            raise InputError(f"{sibling}: its header does not say part {number} of {count}. Download it again.")
        parts.append(part)

    found = sum(len(part.tensors) for part in parts)
    declared = parts[0].metadata.get(_KEYS.LLM_KV_SPLIT_TENSORS_COUNT)
    if isinstance(declared, int) and found != declared:
        raise InputError(f"{path}: the parts hold {found} tensors instead of {declared}. Download them again.")
    return parts


def model_stem(path: Path) -> str:
    """The file's name without its extension and the number of its part."""
    return re.sub(r"(?i)(-\d{5}-of-\d{5})?\.gguf$", "", path.name)


def part_paths(path: Path, count: int) -> list[Path]:
    """The names by which llama.cpp finds the files of a model of this name."""
    if count == 1:
        return [path]
    return [path.with_name(gguf.SHARD_NAME_FORMAT.format(model_stem(path), n + 1, count)) for n in range(count)]


def _numbering(header: Header) -> tuple[int, int]:
    index = header.metadata.get(_KEYS.LLM_KV_SPLIT_NO, 0)
    count = header.metadata.get(_KEYS.LLM_KV_SPLIT_COUNT, 1)
    if not (isinstance(index, int) and isinstance(count, int) and 0 <= index < max(count, 1)):
        raise InputError(f"{header.path}: damaged header: its part number is impossible. Download it again.")
    return index, count
