"""The results of a run, and the figures derived from them."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from tq1gen.bench.plan import BASELINE, Contender
from tq1gen.runner.not_timed import Failed, NotTimed

OP = "op"
MODEL = "model"
UNITS = {OP: "us", MODEL: "tokens/s"}


@dataclass(frozen=True)
class Case:
    """A row of the table."""

    kind: str  # OP or MODEL
    subject: str  # the op's shape, or the model's name
    test: int | str  # the op's batch size, or the model test's name, such as pp512


@dataclass
class Timing:
    samples: list[float] = field(default_factory=list)
    not_timed: NotTimed | None = None
    read_bytes: int | None = None  # the weights that one op reads
    rotated_bytes: int | None = None

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.not_timed else None

    @property
    def spread(self) -> float | None:
        """The interquartile range over the median. Like the median, it ignores a slow first sample."""
        if self.median is None or len(self.samples) < 2:
            return None
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.median

    @property
    def gigabytes_per_second(self) -> float | None:
        return self.read_bytes / self.median / 1e3 if self.read_bytes and self.median else None


@dataclass
class BenchReport:
    device: str
    versions: Mapping[str, str]  # of the driver and the toolkit, as far as the backend can tell
    commit: str
    baseline_commit: str | None
    reference: Contender
    contenders: tuple[Contender, ...]
    date: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    complete: bool = False
    timings: dict[Case, dict[Contender, Timing]] = field(default_factory=dict)

    def timing(self, case: Case, contender: Contender) -> Timing:
        """The entry to add samples to."""
        return self.timings.setdefault(case, {}).setdefault(contender, Timing())

    def was_not_timed(self, case: Case, contender: Contender) -> bool:
        return self._lookup(case, contender).not_timed is not None

    def cases(self, kind: str) -> list[Case]:
        return [case for case in self.timings if case.kind == kind]

    def median(self, case: Case, contender: Contender) -> float | None:
        return self._lookup(case, contender).median

    def speedup(self, case: Case, contender: Contender, other: Contender | None = None) -> float | None:
        """How many times faster `contender` is than `other`, by default the reference type."""
        ours, theirs = self.median(case, contender), self.median(case, other or self.reference)
        if ours is None or theirs is None:
            return None
        return theirs / ours if case.kind == OP else ours / theirs

    def speedup_over_baseline(self, case: Case, type_name: str) -> float | None:
        return self.speedup(case, Contender(type_name), Contender(type_name, BASELINE))

    @property
    def failed(self) -> bool:
        return any(isinstance(timing.not_timed, Failed) for row in self.timings.values() for timing in row.values())

    def as_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "driver": self.versions.get("driver"),
            "toolkit": self.versions.get("toolkit"),
            "commit": self.commit,
            "baseline_commit": self.baseline_commit,
            "date": self.date,
            "reference": self.reference.type,
            "reference_variant": self.reference.variant,
            "complete": self.complete,
            "results": [self._result(case, contender) for case, row in self.timings.items() for contender in row],
        }

    def _lookup(self, case: Case, contender: Contender) -> Timing:
        return self.timings.get(case, {}).get(contender, Timing())

    def _result(self, case: Case, contender: Contender) -> dict[str, Any]:
        timing = self.timings[case][contender]
        on_baseline = contender.variant == BASELINE
        result = {
            "kind": case.kind,
            "subject": case.subject,
            "n" if case.kind == OP else "test": case.test,
            "type": contender.type,
            "variant": contender.variant,
            "status": timing.not_timed.status if timing.not_timed else "ok",
            "reason": str(timing.not_timed) if timing.not_timed else None,
            "unit": UNITS[case.kind],
            "median": timing.median,
            "spread": timing.spread,
            "speedup": self.speedup(case, contender),
            "speedup_over_baseline": None if on_baseline else self.speedup_over_baseline(case, contender.type),
            "gigabytes_per_second": timing.gigabytes_per_second,
            "rotated_bytes": timing.rotated_bytes,
            "samples": timing.samples,
        }
        return {key: value for key, value in result.items() if value is not None}
