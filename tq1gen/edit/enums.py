"""The members of a C enum or a Python enum class, and sites among them."""

import ast
import re
from dataclasses import dataclass

from tq1gen.edit.python import Module, assignments
from tq1gen.edit.source import InsertionPoint, MissingSite, Source, text_of
from tq1gen.spec.sites import EnumeratorSite

_MEMBER = re.compile(r"(\w+)\s*=\s*(\d+)")


@dataclass(frozen=True)
class Member:
    value: int
    name_end: int
    value_span: tuple[int, int] | None  # None where C counts on from the member before

    @property
    def end(self) -> int:
        return self.value_span[1] if self.value_span else self.name_end


@dataclass(frozen=True)
class Enum:
    members: dict[str, Member]
    retired: dict[str, int]  # members that are commented out: old files still carry their numbers


def read_enum(source: Source, name: str) -> Enum:
    found = _python_enums(source, name) if source.path.endswith(".py") else _c_enums(source, name)
    source.expect(len(found), f"enum named {name}")
    return found[0]


def enumerator_places(source: Source, site: EnumeratorSite) -> list[InsertionPoint]:
    members = read_enum(source, site.enum).members
    if site.count:
        source.expect(site.count in members, f"{site.count} in {site.enum}")

    def insert(text: str) -> None:
        value = _parse(text)[1]
        lower = [member for name, member in members.items() if name != site.count and member.value < value]
        source.expect(min(len(lower), 1), f"member of {site.enum} below {value}")
        # The count comes last, so changing it first leaves the neighbour's offsets as they are.
        if site.count and (count := members[site.count]).value <= value:
            if count.value_span:
                source.replace(*count.value_span, str(value + 1))
            else:
                source.replace(count.end, count.end, f" = {value + 1}")
        end = max(lower, key=lambda member: member.value).end
        source.insert_after(
            end if source.path.endswith(".py") else source.comma_after(end), text, source.indent_at(end)
        )

    return [InsertionPoint(insert, lambda text: _parse(text)[0] in members, scope=site.enum)]


def _parse(text: str) -> tuple[str, int]:
    name, value = _MEMBER.findall(text)[0]
    return name, int(value)


def _c_enums(source: Source, name: str) -> list[Enum]:
    enums = []
    for token in source.tokens(f"enum {name} {{"):
        if not (body := token.parent and token.parent.child_by_field_name("body")):
            continue
        members: dict[str, Member] = {}
        retired: dict[str, int] = {}
        value = -1
        for node in body.named_children:
            if node.type == "comment":
                retired.update((name, int(value)) for name, value in _MEMBER.findall(text_of(node)))
            elif label := node.child_by_field_name("name"):
                given = node.child_by_field_name("value")
                value = _value(source, text_of(given), members) if given else value + 1
                members[text_of(label)] = Member(value, label.end_byte, given.byte_range if given else None)
        enums.append(Enum(members, retired))
    return enums


def _python_enums(source: Source, name: str) -> list[Enum]:
    module = Module(source)
    enums = []
    for statement in module.statements:
        if isinstance(statement, ast.ClassDef) and statement.name == name:
            members: dict[str, Member] = {}
            for label, given in assignments(statement.body):
                span = module.span(given)
                members[label] = Member(_value(source, ast.unparse(given), members), span[0], span)
            enums.append(Enum(members, {}))
    return enums


def _value(source: Source, text: str, earlier: dict[str, Member]) -> int:
    try:
        return earlier[text].value if text in earlier else int(text, 0)
    except ValueError:
        raise MissingSite(source.path, f"the enum value `{text}` is not a number") from None
