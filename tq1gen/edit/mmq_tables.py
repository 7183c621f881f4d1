"""Sites in the mmq-config tables, which hold one macro call for each tile of each type."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import ValidationError
from tree_sitter import Node

from tq1gen.edit.source import MissingSite, Place, Source, ancestors, text_of
from tq1gen.errors import InputError
from tq1gen.spec import Arch
from tq1gen.spec.arch import MmqRow
from tq1gen.spec.sites import MmqRowsSite

_COLUMNS = ("type", "threads", "occupancy", "rows", "tokens", "layout", "k", "stream_k", "fallback")


def table_name(path: str) -> str:
    return PurePosixPath(path).stem.removeprefix("mmq-config-")


def mmq_row_places(source: Source, site: MmqRowsSite, archs: Sequence[Arch]) -> list[Place]:
    calls = _calls(source, site.after)
    source.expect(min(len(calls), 1), f"rows for {site.after}")
    # Reading the neighbour's rows also proves that the columns are still the ones that the template writes.
    derived = [_row(source, arguments) for arguments in calls]
    arch = next((arch for arch in archs if arch.mmq and arch.mmq.table == table_name(source.path)), None)
    rows = _checked_rows(arch.name, arch.mmq.rows, derived, source.path) if arch and arch.mmq else derived
    last = next(node for node in ancestors(calls[-1]) if node.type == "expression_statement")

    def insert(text: str) -> None:
        source.insert_after(last.end_byte, text, source.indent_at(last.start_byte))

    def has(text: str) -> bool:
        return any(_calls(source, name) for name in re.findall(r"\(\s*(\w+)\s*,", text)[:1])

    return [Place(insert, has, {"rows": rows})]


def _checked_rows(arch: str, rows: list[MmqRow], upstream: Sequence[MmqRow], path: str) -> list[MmqRow]:
    """A warp of llama.cpp's kernel covers a fixed number of rows. With other threads it compiles, and is wrong."""
    ratios = sorted({row.threads / row.rows for row in upstream})
    for row in rows:
        if row.threads / row.rows not in ratios:
            threads = " or ".join(f"{ratio * row.rows:g}" for ratio in ratios)
            raise InputError(
                f"architecture `{arch}`: in {path}, an MMQ tile of {row.rows} rows takes {threads} threads, "
                f"not {row.threads}. Nothing was modified."
            )
    return rows


def _calls(source: Source, ggml_type: str) -> list[Node]:
    """The argument lists of the statements that are a call with this type as the first argument."""
    return [
        token.parent
        for token in source.tokens(f"({ggml_type},")
        if token.parent and [node.type for node in ancestors(token)][1:3] == ["call_expression", "expression_statement"]
    ]


def _row(source: Source, arguments: Node) -> MmqRow:
    values = [text_of(node) for node in arguments.named_children if node.type != "comment"]
    try:
        columns = dict(zip(_COLUMNS, values, strict=True))
        return MmqRow.model_validate({key: columns[key] for key in MmqRow.model_fields})
    except (ValidationError, ValueError) as error:
        problem = f"the row in line {arguments.start_point.row + 1} does not have the columns {', '.join(_COLUMNS)}"
        raise MissingSite(source.path, problem) from error
