"""Sites in C++: includes, declarations, and the statements and expressions of a function."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tree_sitter import Node

from tq1gen.edit.source import InsertionPoint, Source, ancestors, text_of, token_pattern
from tq1gen.spec.sites import DeclarationSite, ExpressionSite, IncludeSite, StatementSite

_CONDITIONALS = {"preproc_if", "preproc_ifdef", "preproc_elif", "preproc_else"}
_FILE_SCOPES = {"translation_unit", "declaration_list", *_CONDITIONALS}
_BLOCKS = {"compound_statement", "case_statement", *_CONDITIONALS}


def function_bodies(source: Source, name: str) -> list[Node]:
    """The bodies of all functions with this name. Prototypes and calls have none."""
    bodies = []
    for token in source.tokens(f"{name}("):
        if token.parent and token.parent.type == "call_expression":  # such as one in a kernel's launch bounds
            continue
        for node in ancestors(token):
            if body := node.child_by_field_name("body"):
                if node.type == "function_definition" and token.end_byte <= body.start_byte:
                    bodies.append(body)
                break
    source.expect(min(len(bodies), 1), f"definition of {name}")
    return bodies


def include_places(source: Source, site: IncludeSite) -> list[InsertionPoint]:
    paths = [
        path
        for token in source.tokens("#include")
        if (path := token.next_named_sibling) and text_of(path)[1:-1] == site.after
    ]
    source.expect(len(paths), f"#include of {site.after}")
    end = paths[0].end_byte
    return [InsertionPoint(lambda text: source.insert_after(end, text, ""), source.contains)]


def declaration_places(source: Source, site: DeclarationSite) -> list[InsertionPoint]:
    found = [
        node
        for token in source.tokens(site.anchor)
        if (node := _construct_at(token, {*_FILE_SCOPES, "field_declaration_list"}))
        and not any(a.type == "compound_statement" for a in ancestors(node))
    ]
    # Where a prototype and a definition start alike, the definition is meant.
    found = [node for node in found if "{" in text_of(node)] or found
    source.expect(len(found), f"declaration `{site.anchor}`")

    def has(text: str) -> bool:
        # A declaration with the same head would clash with ours, whatever its body is.
        code = re.sub(r"//.*", "", text)
        return source.contains(code.partition("{")[0] + "{" if "{" in code else code.strip() or text)

    return [InsertionPoint(lambda text: _insert_beside(source, found[0], text, before=bool(site.before)), has)]


def statement_places(source: Source, site: StatementSite) -> list[InsertionPoint]:
    return [_checking_uses(_statement_place(source, site, name), source, name, site.uses) for name in site.function]


def expression_places(source: Source, site: ExpressionSite) -> list[InsertionPoint]:
    """Within a line, after or around each occurrence of the tokens."""
    return [
        _checking_uses(place, source, name, site.uses)
        for name in site.function
        for place in _expression_places(source, site, name)
    ]


def _expression_places(source: Source, site: ExpressionSite, function: str) -> list[InsertionPoint]:
    bodies = function_bodies(source, function)
    spans = [
        match.span()
        for body in bodies
        for token in source.tokens(site.anchor, body)
        if (match := token_pattern(site.anchor).match(source.data, token.start_byte))
    ]
    source.expect(min(len(spans), 1), f"expression `{site.anchor}` in {function}")

    def after(_: int, end: int) -> InsertionPoint:
        return InsertionPoint(
            lambda text: source.replace(end, end, text),
            lambda text: token_pattern(text).match(source.data[end:].lstrip()) is not None,
        )

    def around(start: int, end: int) -> InsertionPoint:
        return InsertionPoint(
            lambda text: source.replace(start, end, text),
            lambda text: any(
                match.start() <= start < match.end() for match in token_pattern(text).finditer(source.data)
            ),
            {"neighbour": source.data[start:end].decode()},
        )

    return [(around if site.around else after)(*span) for span in spans]


def _statement_place(source: Source, site: StatementSite, function: str) -> InsertionPoint:
    bodies = function_bodies(source, function)
    if site.at:
        source.expect(len(bodies), f"definition of {function}")
        body = bodies[0]
        indent = source.indent_at(body.end_byte - 1) + "    "
        return InsertionPoint(
            lambda text: source.insert_after(body.start_byte + 1, text, indent),
            lambda text: source.contains(text, body),
        )
    found = [
        (body, node)
        for body in bodies
        for token in source.tokens(site.anchor, body)
        if (node := _statement_around(token) if site.inside else _construct_at(token, _BLOCKS))
    ]
    source.expect(len(found), f"statement `{site.anchor}` in {function}")
    body, statement = found[0]
    return InsertionPoint(
        lambda text: _insert_beside(source, statement, text, before=bool(site.before)),
        lambda text: source.contains(text, body),
    )


def _checking_uses(place: InsertionPoint, source: Source, function: str, uses: Sequence[str]) -> InsertionPoint:
    """The text would not compile without these, which the function's head or body must have.

    A text that is there already needs no such proof, and may itself stand between the tokens.
    """

    def insert(text: str) -> None:
        for tokens in uses:
            found = any(source.contains(tokens, body.parent) for body in function_bodies(source, function))
            source.expect(found, f"`{tokens}` in {function}")
        place.insert(text)

    return replace(place, insert=insert)


def _statement_around(token: Node) -> Node | None:
    return next((node for node in ancestors(token) if node.parent and node.parent.type in _BLOCKS), None)


def _construct_at(token: Node, scopes: set[str]) -> Node | None:
    """The direct member of one of these scopes that starts with the token, or with a template head and then it."""
    node = token
    for parent in ancestors(token):
        if parent.type in scopes and node.is_named and node.child_count:
            return node
        if parent.start_byte != token.start_byte and parent.type != "template_declaration":
            return None
        node = parent
    return None


def _insert_beside(source: Source, node: Node, text: str, *, before: bool) -> None:
    if before:
        source.insert_before(node.start_byte, text)
        return
    # The semicolon after a struct is a node of its own, and a directive ends after its line break.
    last = node.next_sibling if node.next_sibling and node.next_sibling.type == ";" else node
    end = len(source.data[: last.end_byte].rstrip())
    source.insert_after(end, text, source.indent_at(node.start_byte))
