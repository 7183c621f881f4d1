"""Holds the chosen formats against the types that a tree defines."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tq1gen.edit.enums import Enum, read_enum
from tq1gen.edit.source import MissingSite, Source, text_of, token_pattern
from tq1gen.errors import InputError
from tq1gen.spec import Format
from tq1gen.spec.format import NUMBER_LIMIT
from tq1gen.tree import GGML_HEADER

_TYPES = "ggml/include/ggml.h"
_FILE_TYPES = "include/llama.h"
_BLOCKS = "ggml/src/ggml-common.h"
_TRAITS = "ggml/src/ggml.c"
_REGISTRY = "ggml/src/ggml-ternary-blocks.h"

_KEYWORDS = re.findall(
    r"\w+",
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq""",
)

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def formats_to_register(tree: Mapping[str, bytes], formats: Sequence[Format]) -> list[Format]:
    """The formats that the tree lacks. Refuses one whose number is taken, and one that has another block there."""
    if _TYPES not in tree:
        return []
    types = read_enum(_source(tree, _TYPES), "ggml_type")
    new = [format for format in formats if format.ggml_type not in types.members]
    for format in formats:
        if format not in new:
            _check_block(tree, format)
        elif format.type_id is None:
            raise InputError(
                f"{_TYPES}: this tree does not define the type {format.name.upper()}. "
                "Give its spec a `type_id` to have it registered. Nothing was modified."
            )
    if new and _REGISTRY in tree:
        raise InputError(
            f"{_REGISTRY}: this tree has taken in an earlier series' types, and {new[0].name} cannot join those. "
            "Revert that commit, and give all the formats with --format. Nothing was modified."
        )
    if new:
        del types.members["GGML_TYPE_COUNT"]  # its value is the next free id
        for format in new:
            _check_names(tree, format)
        _check_free(_TYPES, "type_id", types, {format.name: format.type_id for format in new})
    if new and _FILE_TYPES in tree:  # a tree with ggml alone has no file types
        _check_file_types(read_enum(_source(tree, _FILE_TYPES), "llama_ftype"), new)
    return new


def type_numbers(checkout: Path) -> dict[str, int]:
    """The value of each GGML_TYPE_ in a work tree."""
    return _numbers((checkout / _TYPES).read_bytes())


def with_tree_ids(ggml: Path, formats: Sequence[Format]) -> tuple[Format, ...]:
    """The formats, each with the `type_id` that the sources in this folder have for it where the two differ."""
    header = ggml / GGML_HEADER
    other_ids = _other_ids(_numbers(header.read_bytes()) if header.exists() else {}, formats)
    return tuple(
        each.model_copy(update={"type_id": other_ids[each]}) if each in other_ids else each for each in formats
    )


def id_notes(tree: Mapping[str, bytes], formats: Sequence[Format]) -> Iterator[str]:
    """A note for each format that the tree defines under another id than its spec."""
    for format, number in _other_ids(_numbers(tree[_TYPES]) if _TYPES in tree else {}, formats).items():
        yield (
            f"this tree defines {format.name.upper()} itself, with the id {number}, and the series uses that. "
            "Give a model to --for to learn whether it needs `tq1gen convert`"
        )


def _other_ids(numbers: Mapping[str, int], formats: Sequence[Format]) -> dict[Format, int]:
    known = {format: numbers[format.ggml_type] for format in formats if format.ggml_type in numbers}
    return {format: number for format, number in known.items() if format.type_id not in (None, number)}


def _numbers(header: bytes) -> dict[str, int]:
    return {name: member.value for name, member in read_enum(Source(_TYPES, header), "ggml_type").members.items()}


def _source(tree: Mapping[str, bytes], path: str) -> Source:
    if path not in tree:
        raise MissingSite(path, "no such file")
    return Source(path, tree[path])


def _check_names(tree: Mapping[str, bytes], format: Format) -> None:
    blocks = _source(tree, _BLOCKS).data
    for name in (f"QK_{format.name.upper()}", f"block_{format.name}"):
        if token_pattern(name).search(blocks):
            raise InputError(f"{_BLOCKS}: {name} is taken. Rename the format; nothing was modified.")
    for field in format.fields:
        if field.name in _KEYWORDS:
            raise InputError(
                f"{format.name}: the field `{field.name}` is a keyword of C or C++. Rename it; nothing was modified."
            )


def _check_file_types(file_types: Enum, formats: Sequence[Format]) -> None:
    for format in formats:
        if format.llama_ftype in file_types.members:
            raise InputError(f"{_FILE_TYPES}: {format.llama_ftype} is taken. Rename the format; nothing was modified.")
    _check_free(_FILE_TYPES, "file_type", file_types, {format.name: format.llama_ftype_id for format in formats})


def _check_free(path: str, key: str, enum: Enum, wanted: Mapping[str, int | None]) -> None:
    holders = {value: f"the removed {name}" for name, value in enum.retired.items()}
    holders |= {member.value: name for name, member in enum.members.items()}
    for name, number in wanted.items():
        if number is None or number in holders or number >= NUMBER_LIMIT:
            problem = f"is taken by {holders[number]}" if number in holders else f"is not below {NUMBER_LIMIT}"
            raise InputError(
                f"{path}: the `{key}` {number} of {name} {problem}. "
                f"Choose another, or give --drop-format {name}; nothing was modified."
            )
        holders[number] = f"the format {name}"


def _check_block(tree: Mapping[str, bytes], format: Format) -> None:
    blocks = _source(tree, _BLOCKS)
    macros = dict(
        re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.+?)[ \t]*(?://.*|/\*.*)?\r?$", text_of(blocks.root))
    )
    members = _members(blocks, f"block_{format.name}", macros)
    scales = [sum(size for _, size in members[:i]) for i, (kind, _) in enumerate(members) if kind == "ggml_half"]
    traits = _source(tree, _TRAITS)
    entry = re.search(rf"\[{format.ggml_type}\]\s*=\s*{{[^}}]*?\.blck_size\s*=\s*([^,}}]+)".encode(), traits.data)
    if not entry:
        raise MissingSite(_TRAITS, f"no `.blck_size` for {format.ggml_type}")
    for what, theirs, ours in (
        ("has {} weights", _evaluate(traits, entry[1].decode(), macros), format.weights),
        ("has {} bytes", sum(size for _, size in members), format.block_bytes),
        ("has its scale at byte {}", " and ".join(map(str, scales)) or "none", str(format.scale_offset)),
    ):
        if theirs != ours:
            raise InputError(
                f"{_BLOCKS}: this tree's block_{format.name} {what.format(theirs)}, "
                f"but the spec's {what.format(ours)}. "
                f"Correct the spec, rename it, or give --drop-format {format.name}. Nothing was modified."
            )


def _members(blocks: Source, name: str, macros: Mapping[str, str]) -> list[tuple[str, int]]:
    """The type and the size in bytes of each member of a struct."""
    bodies = [token.parent for token in blocks.tokens(f"}} {name};") if token.parent]
    foreign = InputError(f"{_BLOCKS}: this tree has that type, but no ternary {name}. Give the spec another name.")
    if len(bodies) != 1:
        raise foreign
    members = []
    for field in bodies[0].named_children:
        if field.type != "field_declaration":
            continue
        kind = text_of(field.child_by_field_name("type"))
        if not (bits := re.fullmatch(r"u?int(\d+)_t", "uint16_t" if kind == "ggml_half" else kind)):
            raise foreign
        for declarator in field.children_by_field_name("declarator"):
            count = _evaluate(blocks, text_of(declarator.child_by_field_name("size")) or "1", macros)
            members.append((kind, count * int(bits[1]) // 8))
    return members


def _evaluate(source: Source, expression: str, macros: Mapping[str, str]) -> int:
    """The arithmetic that sizes ggml's arrays, which reads the same in C and in Python."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name):
                return _evaluate(source, macros[name], {key: macros[key] for key in macros if key != name})
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise SyntaxError

    try:
        return value(ast.parse(f"({expression})", mode="eval").body)
    except (KeyError, SyntaxError):
        raise MissingSite(source.path, f"the size `{expression}` is not plain arithmetic") from None
