"""One run of tune: compile the trial libraries, search the kernels' tiles, then choose among the MMQ tiles."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tq1gen.backends.cuda import CUDA
from tq1gen.build.cmake import BuildFailed
from tq1gen.build.progress import progress_bar
from tq1gen.runner.not_timed import NotTimed
from tq1gen.runner.ops import Op
from tq1gen.spec import Arch
from tq1gen.spec.mmq import MmqRow, MmqTable
from tq1gen.tune import candidates, mmq
from tq1gen.tune.candidates import Tiles
from tq1gen.tune.family import shipped_family
from tq1gen.tune.library import PendingLibrary, TrialCompiler
from tq1gen.tune.search import Search
from tq1gen.tune.times import NOISE, Times, ratio
from tq1gen.tune.trial_timer import Rig, TrialTimer
from tq1gen.tune.workload import Workload

# Shares of the whole time, counted from the start. The rest is for work that is under way.
_LAST_COMPILER_STARTS = 0.2
_SEARCH_ENDS = 0.82
_LAST_MMQ_TRIAL_STARTS = 0.96


@dataclass
class TuningResult:
    """Ratios are of times, so below 1 is quicker."""

    arch: Arch
    candidates: int = 0
    ratios: dict[str, float] = field(default_factory=dict)
    rejected: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Tuning:
    def __init__(
        self, family: Arch, capability: int, rig: Rig, workload: Workload, seconds: float, report: Callable[[str], None]
    ) -> None:
        self.result = TuningResult(family)
        self._family, self._shipped = family, shipped_family(capability)
        self._rig, self._workload, self._report = rig, workload, report
        self._seconds, self._started = seconds, time.monotonic()
        rows = [row for arch in (family, self._shipped) if arch.mmq for row in arch.mmq.rows]
        self._mmq_ops = mmq.ops_by_width(sorted(set(map(mmq.width_of, rows))), workload)

    def run(self, compiler: TrialCompiler, ranked: Sequence[Arch]) -> TuningResult:
        """Raises NotTimed or BuildFailed if the tiles that it starts from do not work."""
        family = self._family
        start = _kernel_tiles(family) if compiler.kernel_files else {}
        if absent := [kernel for kernel in _kernel_tiles(self._shipped) if kernel not in start]:
            self.result.notes.append(f"{' and '.join(absent)}: not tuned, since this series has none for this GPU")
        whole = {kernel: tiles.model_copy(update=candidates.whole_lists(tiles)) for kernel, tiles in start.items()}
        models = {kernel: type(tiles) for kernel, tiles in start.items()}
        kernels = compiler.kernels([family.model_copy(update=whole), *ranked], models) if start else None
        tables = [*filter(None, [family.mmq]), *mmq.candidate_tables(family, list(self._mmq_ops))]
        if not compiler.has_family_rows:
            self.result.notes.append("mmq: not tuned, since this series has no rows for each family in this format")
            tables = []
        pending = {
            table: compiler.mmq(
                family.model_copy(update={"mmq": table}), self._before(_LAST_COMPILER_STARTS if index else None)
            )
            for index, table in enumerate(tables)
        }
        self._rig.save_results([*(self._workload.kernel_ops if start else []), *self._ops_of(_rows_of(tables))])
        self._wait([*filter(None, [kernels]), *pending.values()])

        if kernels and (library := kernels.result()):
            self._tune_kernels(start, library)
        if pending:
            self._tune_mmq(pending)
        return self.result

    def _before(self, share: float | None) -> Callable[[], bool]:
        return lambda: share is None or time.monotonic() - self._started < share * self._seconds

    def _wait(self, libraries: Sequence[PendingLibrary]) -> None:
        """No timing starts before the compilers have ended, since they would hold up the launches."""
        futures = [future for library in libraries for future in library.objects]
        with progress_bar("compiling candidates") as show:
            for done, future in enumerate(futures, 1):
                future.exception()
                show(done, len(futures))

    def _tune_kernels(self, start: Tiles, library: Path) -> None:
        ops, names = self._workload.kernel_ops, " and ".join(start)
        with closing(TrialTimer(self._rig, library, CUDA.paths["default"], len(ops))) as timer:

            def trial(tiles: Tiles, ops: Sequence[Op]) -> Times | None:
                self.result.candidates += 1
                try:
                    return timer.time(tiles, ops)
                except NotTimed as reason:
                    self._reject("; ".join(f"{kernel} {section}" for kernel, section in tiles.items()), reason)
                    return None

            timer.time(start, ops)  # the clocks of an idle GPU are low
            if not (before := timer.time(start, ops)):
                self.result.notes.append(f"{names}: not tuned, since this build did not run them for this format")
                return
            self._report(f"{names}: searching, on {len(before)} products")
            search = Search(start, before, trial, self._before(_SEARCH_ENDS), self._report)
            if not search.run():
                self.result.notes.append(f"{names}: the time was up before the search ended; try a larger --seconds")
            best, after = search.tiles, timer.time(search.tiles, list(before))
            shipped = {kernel: getattr(self._shipped, kernel) or tiles for kernel, tiles in start.items()}
            if times := trial(shipped, list(before)):
                self.result.ratios["search to shipped"] = ratio(after, times)
                self.result.ratios["worst to shipped"] = max(after[op] / times[op] for op in times)
                if ratio(times, after) < 1 - NOISE:
                    self.result.notes.append(
                        f"{names}: the search did not reach the shipped tiles, so the spec has those"
                    )
                    best, after = shipped, times
        self.result.ratios["kernels to start"] = ratio(after, before)
        self.result.arch = self.result.arch.model_copy(update=best)

    def _tune_mmq(self, pending: Mapping[MmqTable, PendingLibrary]) -> None:
        start, *others = pending
        before = self._time_mmq(pending[start], self._ops_of(_rows_of(pending)))
        if not before:
            self.result.notes.append("mmq: not tuned, since this build did not run it")
            return
        timed = {}
        left_out = 0
        for table in others:
            try:
                # A spec with a tile that spills would fail verify's compile rung.
                spilling = mmq.widths_of_kernels(pending[table].spilling_kernels())
                if not (rows := [row for row in table.rows if mmq.width_of(row) not in spilling]):
                    self._reject(mmq.describe(table), "it spills registers at every width")
                    continue
                times = self._before(_LAST_MMQ_TRIAL_STARTS)() and self._time_mmq(pending[table], self._ops_of(rows))
            except (NotTimed, BuildFailed) as reason:
                self._reject(mmq.describe(table), reason)
                continue
            if times:
                timed[table] = times
                self._report(f"{mmq.describe(table)}: {ratio(times, before):.2f} of the start's time")
            else:
                left_out += 1
        if left_out:
            self.result.notes.append(f"mmq: no time for {left_out} of {len(others)} candidates; try a larger --seconds")
        best, after = mmq.quickest_rows(start, before, timed, self._mmq_ops)
        self.result.ratios["mmq to start"] = ratio(after, before)
        self.result.arch = self.result.arch.model_copy(update={"mmq": best})

    def _time_mmq(self, pending: PendingLibrary, ops: Sequence[Op]) -> Times:
        if not (library := pending.result()):
            return {}
        self.result.candidates += 1
        with closing(TrialTimer(self._rig, library, CUDA.paths["portable"], len(self._mmq_ops) * 2)) as timer:
            timer.time({}, ops[-1:])  # the clocks of an idle GPU are low
            return timer.time({}, ops)

    def _ops_of(self, rows: Iterable[MmqRow]) -> list[Op]:
        return list(dict.fromkeys(op for row in rows for op in self._mmq_ops[mmq.width_of(row)]))

    def _reject(self, candidate: str, reason: Exception | str) -> None:
        self.result.rejected.append(f"{candidate}: {reason}")
        self._report(f"rejected {self.result.rejected[-1]}")


def _rows_of(tables: Iterable[MmqTable]) -> list[MmqRow]:
    return [row for table in tables for row in table.rows]


def _kernel_tiles(arch: Arch) -> Tiles:
    return {kernel: tiles for kernel in Arch.kernel_models() if (tiles := getattr(arch, kernel))}
