"""Sites in a switch: a new case, or a new label on the neighbour's case."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from tq1gen.edit.code import function_bodies
from tq1gen.edit.source import InsertionPoint, MissingSite, Source, ancestors, text_of
from tq1gen.spec.sites import CaseSite

_JUMPS = {"break_statement", "continue_statement", "goto_statement", "return_statement", "throw_statement"}


def case_places(source: Source, site: CaseSite) -> list[InsertionPoint]:
    places = []
    for function in site.function:
        cases = [
            token.parent
            for body in function_bodies(source, function)
            for token in source.tokens(f"case {site.after}:", body)
            if token.parent and token.parent.type == "case_statement" and _is_within(token.parent, site.within)
        ]
        where = f"{function}, under `case {site.within}`" if site.within else function
        source.expect(len(cases), f"`case {site.after}` in {where}", site.matches)
        places += [_place(source, case, site.kind, where) for case in cases]
    return places


def _place(source: Source, case: Node, kind: str, where: str) -> InsertionPoint:
    indent = source.indent_at(case.start_byte)
    switch = next((node for node in ancestors(case) if node.type == "switch_statement"), None)
    if switch is None:
        raise MissingSite(source.path, f"no switch around `case {_label(case)}` in {where}")

    def has(text: str) -> bool:
        return not set(_labels(switch)).isdisjoint(re.findall(r"\bcase\s+(\w+)\s*:", text)[:1])

    colon = _colon(case)
    if kind == "label":
        return InsertionPoint(lambda text: source.insert_after(colon.end_byte, text, indent), has, scope=where)

    group = list(_cases_from(case))
    jump = next((node for member in group for node in _statements(member) if _leaves(node)), None)
    if jump is None:
        raise MissingSite(source.path, f"no break or return after `case {_label(case)}` in {where}")
    # The neighbour may run on through the labels below it, and a copy must not repeat those.
    bodies = [
        source.data[_colon(member).end_byte : min(member.end_byte, jump.end_byte)].rstrip()
        for member in group
        if member.start_byte < jump.end_byte and _statements(member)
    ]
    neighbour = b"".join([source.data[case.start_byte : colon.end_byte], *bodies]).decode(errors="replace")
    dedented = "\n".join(line.removeprefix(indent) for line in neighbour.splitlines())
    return InsertionPoint(
        lambda text: source.insert_after(jump.end_byte, text, indent), has, {"neighbour": dedented}, where
    )


def _label(case: Node) -> str:
    return text_of(case.child_by_field_name("value"))


def _colon(case: Node) -> Node:
    return next(child for child in case.children if child.type == ":")


def _statements(case: Node) -> list[Node]:
    start = _colon(case).end_byte
    return [child for child in case.named_children if child.start_byte >= start and child.type != "comment"]


def _leaves(statement: Node) -> bool:
    if statement.type == "compound_statement":
        return any(_leaves(child) for child in statement.named_children)
    return statement.type in _JUMPS


def _cases_from(case: Node | None) -> Iterator[Node]:
    while case:
        if case.type == "case_statement":
            yield case
        case = case.next_named_sibling


def _labels(node: Node) -> Iterator[str]:
    """The labels of this switch, not those of the switches inside it."""
    for child in node.named_children:
        if child.type == "case_statement":
            yield _label(child)
        if child.type != "switch_statement" and not child.type.endswith("expression"):
            yield from _labels(child)


def _is_within(case: Node, label: str | None) -> bool:
    return label is None or any(
        label in _shared_labels(node) for node in ancestors(case) if node.type == "case_statement"
    )


def _shared_labels(case: Node) -> Iterator[str]:
    """The case's label, and those directly above it that have no statements of their own."""
    yield _label(case)
    above = case.prev_named_sibling
    while above and (above.type == "comment" or (above.type == "case_statement" and not _statements(above))):
        yield _label(above)
        above = above.prev_named_sibling
