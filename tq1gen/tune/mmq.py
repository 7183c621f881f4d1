"""Candidates for a family's MMQ rows. Each is one shape of tile at all widths, and each width keeps its quickest."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import get_args

from tq1gen.runner.ops import Op
from tq1gen.spec import Arch
from tq1gen.spec.mmq import MmqRow, MmqTable, MmqTile
from tq1gen.tune.times import NOISE, Times, ratio
from tq1gen.tune.workload import Workload

Width = tuple[int, bool]  # tokens, fallback

_KERNEL = re.compile(r"9mul_mat_qIL9ggml_type\d+ELi(\d+)ELb([01])E")  # mul_mat_q<type, J, fallback, mangled
_THREADS = (256, 128, 64)  # the first that llama.cpp's kernel can use
_THREADS_WITH_ALL_REGISTERS = 256  # up to here, asking for more blocks changes no code


def width_of(row: MmqRow) -> Width:
    return row.tokens, row.fallback


def widths_of_kernels(names: Sequence[str]) -> set[Width]:
    return {(int(match[1]), match[2] == "1") for name in names if (match := _KERNEL.search(name))}


def ops_by_width(widths: Sequence[Width], workload: Workload) -> dict[Width, list[Op]]:
    widest = {fallback: tokens for tokens, fallback in sorted(widths)}
    return {
        (tokens, fallback): workload.mmq_ops(tokens, fallback=fallback, is_widest=tokens == widest[fallback])
        for tokens, fallback in widths
    }


def candidate_tables(family: Arch, widths: Sequence[Width]) -> list[MmqTable]:
    """Those that fit all GPUs of the family, the most promising first."""
    tables = []
    heights = sorted(get_args(MmqTile.model_fields["rows"].annotation), reverse=True)
    for occupancy, height, stream_k in product((1, 2), heights, (True, False)):
        for threads in _THREADS:
            shape = {"threads": threads, "occupancy": occupancy, "rows": height, "stream_k": stream_k}
            rows = [MmqRow(**shape, tokens=tokens, fallback=fallback) for tokens, fallback in widths]
            fitting = [row for row in rows if not family.misfit(row)]
            if len({row.fallback for row in fitting}) == 2:
                if occupancy == 1 or occupancy * threads > _THREADS_WITH_ALL_REGISTERS:
                    tables.append(table_of(fitting))
                break
    return [table for table in tables if not family.mmq or set(table.rows) != set(family.mmq.rows)]


def quickest_rows(
    start: MmqTable, base: Times, timed: Mapping[MmqTable, Times], ops: Mapping[Width, Sequence[Op]]
) -> tuple[MmqTable, Times]:
    """A width stays as it is unless a candidate clearly beats it, or if llama.cpp did not use MMQ for its products."""
    rows, times = {width_of(row): row for row in start.rows}, dict(base)
    for table, measured in timed.items():
        for row in table.rows:
            ours = {op: measured[op] for op in ops[width_of(row)] if op in measured and op in base}
            if ours and ratio(ours, times) < 1 - NOISE:
                rows[width_of(row)] = row
                times.update(ours)
    return table_of(list(rows.values())), times


def table_of(rows: Sequence[MmqRow]) -> MmqTable:
    widths = defaultdict(list)
    for row in sorted(rows, key=lambda row: (not row.fallback, row.tokens)):
        widths[row.model_copy(update={"tokens": 0})].append(row.tokens)
    return MmqTable(tiles=tuple(MmqTile(**{**dict(shape), "tokens": tokens}) for shape, tokens in widths.items()))


def describe(table: MmqTable) -> str:
    tile = table.tiles[0]
    return f"MMQ with {tile.rows} rows, occupancy {tile.occupancy}{', stream-k' if tile.stream_k else ''}"
