"""Sites in the initializer of a C array, or in a Python list or dict."""

import ast
import re
from dataclasses import dataclass

from tq1gen.edit.python import Module, assignments
from tq1gen.edit.source import InsertionPoint, Source, text_of, token_pattern
from tq1gen.spec.sites import ElementSite


@dataclass(frozen=True)
class _List:
    """Byte offsets of a list's elements, by their keys, and of its comments and its closing bracket."""

    elements: dict[str, tuple[int, int]]
    comments: list[tuple[int, int]]
    closing: int


def element_places(source: Source, site: ElementSite) -> list[InsertionPoint]:
    return [_place(source, name, site.after) for name in site.list]


def _place(source: Source, name: str, neighbour: str) -> InsertionPoint:
    found = _find(source, name)
    source.expect(_key(neighbour) in found.elements, f"{neighbour} in {name}")

    def insert(text: str) -> None:
        _remove_from_comment(source, found, _element(text))
        _insert(source, _find(source, name), _key(neighbour), text)

    return InsertionPoint(insert, lambda text: _key(text) in found.elements, scope=name)


def _element(text: str) -> str:
    return text.strip().removesuffix(",")


def _key(element: str) -> str:
    """What tells an element from the others: itself, its designator, its dict key or the first member of its struct."""
    return "".join(re.split(r"[=,]|(?<!:):(?!:)", element, maxsplit=1)[0].split()).lstrip("{")


def _insert(source: Source, found: _List, neighbour: str, text: str) -> None:
    start, end = found.elements[neighbour]
    line_end = source.line_end(end)
    if found.closing < line_end:
        source.replace(end, end, f", {_element(text)}")
        return
    last = max(end for _, end in found.elements.values() if end < line_end)
    source.insert_after(source.comma_after(last), text, source.indent_at(start))


def _remove_from_comment(source: Source, found: _List, element: str) -> None:
    """Takes the element out of a line of commented-out elements, and drops a line that listed no other."""
    for start, end in found.comments:
        line = source.line_start(start)
        listed = re.compile(rb"(//|#) *((?:[\w\"]+, *)+)").match(source.data, start, end)
        if not listed or source.data[line:start].strip():
            continue
        if match := token_pattern(f"{element},").search(source.data, *listed.span(2)):
            if listed[2].strip() == match[0]:
                source.replace(line, source.line_end(start), "")
            elif following := source.data[match.end() : end].lstrip():
                source.replace(match.start(), end - len(following), "")
            else:
                source.replace(len(source.data[: match.start()].rstrip()), match.end(), "")
            return


def _find(source: Source, name: str) -> _List:
    lists = _python_lists(source, name) if source.path.endswith(".py") else _c_arrays(source, name)
    source.expect(len(lists), f"list named {name}")
    return lists[0]


def _c_arrays(source: Source, name: str) -> list[_List]:
    lists = []
    for token in source.tokens(name):
        declarator = token.parent.parent if token.parent and token.parent.type == "array_declarator" else token.parent
        value = declarator.child_by_field_name("value") if declarator and declarator.type == "init_declarator" else None
        if value and value.type == "initializer_list":
            nodes = value.named_children
            elements = {_key(text_of(node)): node.byte_range for node in nodes if node.type != "comment"}
            lists.append(
                _List(elements, [node.byte_range for node in nodes if node.type == "comment"], value.end_byte - 1)
            )
    return lists


def _python_lists(source: Source, name: str) -> list[_List]:
    module = Module(source)
    lists = []
    for target, value in assignments(module.statements):
        if target == name and isinstance(value, ast.List | ast.Dict):
            firsts, lasts = (value.keys, value.values) if isinstance(value, ast.Dict) else (value.elts, value.elts)
            # Specs write strings in double quotes, whichever the file uses.
            elements = {
                _key(ast.unparse(first).replace("'", '"')): (module.span(first)[0], module.span(last)[1])
                for first, last in zip(firsts, lasts, strict=True)
                if first
            }
            start, end = module.span(value)
            comments = [match.span() for match in re.compile(rb"#.*").finditer(source.data, start, end)]
            lists.append(_List(elements, comments, end - 1))
    return lists
