"""Improves the tiles of the tensor-core kernels one key at a time, until none helps or the time is up."""

from collections.abc import Callable, Sequence
from typing import Any

from tq1gen.runner.ops import Op
from tq1gen.tune import candidates
from tq1gen.tune.candidates import Tiles
from tq1gen.tune.times import NOISE, Times, differing, gain

# Times the tiles on these products. None says that they crashed or gave a wrong result.
Trial = Callable[[Tiles, Sequence[Op]], Times | None]


class Search:
    def __init__(
        self, start: Tiles, times: Times, trial: Trial, has_time: Callable[[], bool], report: Callable[[str], None]
    ) -> None:
        self.tiles = start
        self._times = times
        self._quickest = dict(times)
        self._ops = list(times)
        self._run_trial, self._has_time, self._report = trial, has_time, report

    def run(self) -> bool:
        """Returns whether the search came to its end."""
        for kernel, tiles in self.tiles.items():
            if self._take(candidates.changed(self.tiles, kernel, candidates.middle(tiles))):
                self._report(f"{kernel}: starting from the middle of each range")
        keys = [(kernel, key) for kernel, tiles in self.tiles.items() for key in type(tiles).model_fields]
        unchanged = 0
        while unchanged < len(keys) and self._has_time():
            keys.append(keys.pop(0))
            unchanged = 0 if self._improve(*keys[-1]) else unchanged + 1
        return unchanged == len(keys)

    def _improve(self, kernel: str, key: str) -> bool:
        tiles = self.tiles[kernel]
        present = getattr(tiles, key)
        timed: dict[Any, Times | None] = {}

        def attempt(value: Any, ops: Sequence[Op]) -> list[Op]:
            """Returns the products that the value affects."""
            if value == present or value in timed or not self._has_time():
                return []
            candidate = candidates.changed(self.tiles, kernel, {key: value})
            times = timed[value] = self._trial(candidate, ops) if candidate else None
            return differing(times, self._times) if times else list(ops)

        affected = {op for value in candidates.extremes(tiles, key) for op in attempt(value, self._ops)}
        for value in candidates.others(tiles, key) if affected else ():
            attempt(value, [op for op in self._ops if op in affected])
        gains = {value: gain(times, self._times, self._quickest) for value, times in timed.items() if times}
        best = max(gains, key=gains.__getitem__, default=present)
        if gains.get(best, 0) <= NOISE or not self._take(candidates.changed(self.tiles, kernel, {key: best})):
            return False
        self._report(f"{kernel}.{key}: {_text(present)} -> {_text(best)}")
        return True

    def _trial(self, tiles: Tiles, ops: Sequence[Op]) -> Times | None:
        times = self._run_trial(tiles, ops)
        for op, microseconds in (times or {}).items():
            self._quickest[op] = min(microseconds, self._quickest[op])
        return times

    def _take(self, candidate: Tiles | None) -> bool:
        """The best of many timings is partly luck, and clocks drift. So both are timed afresh, on all products."""
        times = self._trial(candidate, self._ops) if candidate else None
        if not candidate or not times:
            return False
        self._times = self._trial(self.tiles, self._ops) or self._times
        if gain(times, self._times, self._quickest) <= NOISE:
            return False
        self.tiles, self._times = candidate, times
        return True


def _text(value: Any) -> str:
    return str(list(value) if isinstance(value, tuple) else value)
