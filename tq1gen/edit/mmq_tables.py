"""Sites in the mmq-config tables, which hold one macro call for each tile of each type."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import PurePosixPath

from pydantic import ValidationError
from tree_sitter import Node

from tq1gen.edit.source import InsertionPoint, MissingSite, Source, ancestors, text_of
from tq1gen.errors import InputError
from tq1gen.spec import Arch
from tq1gen.spec.mmq import MmqRow
from tq1gen.spec.selection import is_shipped
from tq1gen.spec.sites import MmqRowsSite

_TABLE = "ggml/src/ggml-cuda/mmq-config-{}.cuh"
_YARDSTICK = "GGML_TYPE_Q2_0"
_COLUMNS = ("type", "threads", "occupancy", "rows", "tokens", "layout", "k", "stream_k", "fallback")


def table_name(path: str) -> str:
    return PurePosixPath(path).stem.removeprefix("mmq-config-")


def mmq_row_places(source: Source, site: MmqRowsSite, archs: Sequence[Arch]) -> list[InsertionPoint]:
    calls = _calls(source, site.after)
    source.expect(min(len(calls), 1), f"rows for {site.after}")
    # Reading the neighbour's rows also proves that the columns are still the ones that the template writes.
    derived = [_row(source, arguments) for arguments in calls]
    rows = _rows_for(source.path, derived, archs)
    last = next(node for node in ancestors(calls[-1]) if node.type == "expression_statement")

    def insert(text: str) -> None:
        source.insert_after(last.end_byte, text, source.indent_at(last.start_byte))

    def has(text: str) -> bool:
        return any(_calls(source, name) for name in re.findall(r"\(\s*(\w+)\s*,", text)[:1])

    return [InsertionPoint(insert, has, {"rows": rows})]


def unused_tables(archs: Sequence[Arch], tables: Collection[str]) -> Iterator[str]:
    """A note for each of the user's specs that names a table which is not among those of the tree."""
    for arch in archs:
        if tables and arch.mmq and arch.mmq.table and arch.mmq.table not in tables and not is_shipped(arch):
            yield f"this tree has no MMQ table `{arch.mmq.table}` to extend: the rows of `{arch.name}` are unused"


def family_misfit(tree: Mapping[str, bytes], archs: Sequence[Arch]) -> str | None:
    """Why a family's rows do not suit the tree's MMA kernel, judging by the tables that they would hide."""

    @cache
    def upstream_rows(path: str) -> list[MmqRow]:
        source = Source(path, tree.get(path, b""))
        return [_row(source, arguments) for arguments in _calls(source, _YARDSTICK)]

    for arch in archs:
        if arch.mmq and not arch.mmq.table:
            for path in sorted({_TABLE.format(table) for gpu in arch.mmq_gpus if gpu.mma for table in gpu.tables}):
                if upstream_rows(path) and (problem := _wrong_shape(arch.mmq.rows, upstream_rows(path))):
                    return f"`{arch.name}` does not suit {path}, where {problem}"
    return None


def _rows_for(path: str, derived: list[MmqRow], archs: Sequence[Arch]) -> list[MmqRow]:
    """The rows of the first spec that fills this table. A shipped one gives way where the tree has moved on."""
    for arch in archs:
        if arch.mmq and arch.mmq.table == table_name(path):
            problem = _wrong_shape(arch.mmq.rows, derived)
            if problem is None:
                return arch.mmq.rows
            if not is_shipped(arch):
                raise InputError(f"architecture `{arch.name}`: in {path}, {problem}. Nothing was modified.")
    return derived


def _wrong_shape(rows: Sequence[MmqRow], upstream: Sequence[MmqRow]) -> str | None:
    """A warp of llama.cpp's kernel covers fixed numbers of rows and tokens. With others it compiles, and is wrong."""
    step = math.gcd(*(row.tokens for row in upstream))
    ratios = sorted({row.threads / row.rows for row in upstream})
    for row in rows:
        if row.threads / row.rows not in ratios:
            threads = " or ".join(f"{ratio * row.rows:g}" for ratio in ratios)
            return f"an MMQ tile of {row.rows} rows takes {threads} threads, not {row.threads}"
        if row.tokens % step:
            return f"an MMQ tile takes a multiple of {step} tokens, not {row.tokens}"
    return None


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
