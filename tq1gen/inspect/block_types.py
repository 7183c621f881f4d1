"""The name and block size that each type id stands for."""

from collections.abc import Sequence

import gguf

from tq1gen.errors import InputError
from tq1gen.inspect.upstream import BlockType, Upstream
from tq1gen.spec import Format


def block_types(upstream: Upstream, formats: Sequence[Format]) -> dict[int, BlockType]:
    """Forks reuse ids, so the `type_id` of a chosen format overrides what is otherwise known of that id."""
    chosen = [type_of(format, upstream) for format in formats]
    return _types_without_specs(upstream) | {block.id: block for block in chosen}


def _types_without_specs(upstream: Upstream) -> dict[int, BlockType]:
    types = {
        int(member): BlockType(name=member.name, id=int(member), weights=weights, bytes=size)
        for member, (weights, size) in gguf.GGML_QUANT_SIZES.items()
    }
    return types | {block.id: block for block in (*upstream.types, *upstream.fork_types)}


def type_of(format: Format, upstream: Upstream) -> BlockType:
    name = format.name.upper()
    namesake = next((block for block in _types_without_specs(upstream).values() if block.name == name), None)
    if namesake and format.type_id in (None, namesake.id):
        if (format.weights, format.block_bytes) != (namesake.weights, namesake.bytes):
            raise InputError(
                f"the format `{format.name}` has {format.weights} weights in {format.block_bytes} bytes, "
                f"but a block of {name} has {namesake.weights} in {namesake.bytes}"
            )
        return namesake
    if format.type_id is None:
        raise InputError(f"llama.cpp has no type {name}. Give its spec the `type_id` by which files name it.")
    return BlockType(name=name, id=format.type_id, weights=format.weights, bytes=format.block_bytes, fork="a fork")
