"""A Python file's syntax in byte offsets, and sites among its top-level statements."""

import ast
import re
from functools import lru_cache

from tq1gen.edit.source import InsertionPoint, MissingSite, Source, token_pattern
from tq1gen.spec.sites import DeclarationSite

_parse = lru_cache(maxsize=16)(ast.parse)  # a file is searched again for each edit and each format


class Module:
    def __init__(self, source: Source) -> None:
        try:
            self.statements = _parse(source.data).body
        except SyntaxError as error:
            raise MissingSite(source.path, f"not valid Python at line {error.lineno}") from error
        self._lines = [0, *(match.end() for match in re.finditer(b"\n", source.data))]

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset
        first, last = self._lines[node.lineno - 1], self._lines[node.end_lineno - 1]
        return first + node.col_offset, last + node.end_col_offset


def assignments(statements: list[ast.stmt]) -> list[tuple[str, ast.expr]]:
    """Each name that one of the statements assigns to, with its value."""
    found = []
    for statement in statements:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                found.append((name, value))
    return found


def top_level_places(source: Source, site: DeclarationSite) -> list[InsertionPoint]:
    module = Module(source)
    spans = [module.span(statement) for statement in module.statements]

    def starting_with(tokens: str) -> list[tuple[int, int]]:
        # A statement's span ends before the comment on its last line, which the tokens may include.
        return [
            (start, end)
            for start, end in spans
            if token_pattern(tokens).match(source.data, start, source.line_end(end))
        ]

    found = starting_with(site.anchor)
    source.expect(len(found), f"declaration `{site.anchor}`")
    start, end = found[0]

    def insert(text: str) -> None:
        if site.before:
            source.insert_before(start, text)
        else:
            source.insert_after(end, text, "")

    return [InsertionPoint(insert, lambda text: bool(starting_with(text.strip().splitlines()[0])))]
