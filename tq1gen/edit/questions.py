"""What specs and templates may ask about a tree."""

from collections.abc import Mapping

from tq1gen.edit.source import MissingSite, Source, text_of, token_pattern

_CPP_SUFFIXES = (".c", ".cpp", ".cu", ".cuh", ".h", ".hpp")


def tree_has(tree: Mapping[str, bytes], path: str, tokens: str = "") -> bool:
    """Whether the file is there, with these tokens outside its comments."""
    if path not in tree:
        return False
    if not tokens:
        return True
    data = tree[path]
    starts = [match.start() for match in token_pattern(tokens).finditer(data)]
    if not path.endswith(_CPP_SUFFIXES):
        return bool(starts)
    nodes = (Source(path, data).root.descendant_for_byte_range(start, start + 1) for start in starts)
    return any(node and node.type != "comment" for node in nodes)


def struct_members(tree: Mapping[str, bytes], path: str, struct: str) -> list[str]:
    """The names of its data members."""
    if path not in tree:
        raise MissingSite(path, "no such file")
    source = Source(path, tree[path])
    heads = (token.parent for token in source.tokens(f"struct {struct}"))
    bodies = [body for head in heads if head and (body := head.child_by_field_name("body"))]
    source.expect(len(bodies), f"definition of {struct}")
    names = []
    for field in bodies[0].named_children:
        for declarator in field.children_by_field_name("declarator"):
            while declarator.type != "function_declarator" and (inner := declarator.child_by_field_name("declarator")):
                declarator = inner
            if declarator.type == "field_identifier":
                names.append(text_of(declarator))
    return names
