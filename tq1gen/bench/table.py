"""A report as text, for a terminal or as Markdown."""

import io
import statistics

from rich import box
from rich.console import Console
from rich.table import Table

from tq1gen.bench.plan import BASELINE, Contender
from tq1gen.bench.report import MODEL, OP, UNITS, BenchReport, Case

_HEADINGS = {MODEL: ("Models", "model", "test"), OP: ("Ops", "m x k", "n")}
_UNWRAPPED = 10_000  # columns; a wrapped or shortened figure is worse than a long line


def render(report: BenchReport, markdown: bool = False) -> str:
    style = box.MARKDOWN if markdown else None
    versions = [f"{name} {version}" for name, version in report.versions.items()]
    sections = [", ".join([report.device, *versions, f"llama.cpp {report.commit}", report.date])]
    if not report.complete:
        sections.append("The run did not finish; these are the results so far.")
    for kind, (title, *_) in _HEADINGS.items():
        if report.cases(kind):
            compared = report.reference in report.contenders
            ratios = f" (speed relative to {report.reference.label})" if compared else ""
            sections += [f"{title}, median {UNITS[kind]}{ratios}:", _text(_timings_table(report, kind), style)]
    for kind, (title, *_) in _HEADINGS.items():
        if report.baseline_commit is not None and report.cases(kind):
            sections += [
                f"{title} on the baseline build {report.baseline_commit}, median {UNITS[kind]} "
                "(this build's speed relative to it):",
                _text(_baseline_table(report, kind), style),
            ]
    if notes := _notes(report):
        sections.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(sections)


def progress_line(report: BenchReport, case: Case) -> str:
    cells = [f"{contender.label} {_cell(report, case, contender)}" for contender in report.timings[case]]
    return f"{_case_name(case)}: {', '.join(cells)} [{UNITS[case.kind]}]"


def _timings_table(report: BenchReport, kind: str) -> Table:
    contenders = [contender for contender in report.contenders if contender.variant != BASELINE]
    bandwidth = [f"{contenders[0].label} GB/s"] if kind == OP else []
    table = _new_table(kind, [*(contender.label for contender in contenders), *bandwidth, "spread"])
    for case in report.cases(kind):
        row = report.timings[case]
        cells = []
        for contender in contenders:
            speedup = report.speedup(case, contender) if contender != report.reference else None
            cells.append(_cell(report, case, contender, speedup))
        if bandwidth:
            rate = row[contenders[0]].gigabytes_per_second if contenders[0] in row else None
            cells.append(_figure(rate) if rate else "")
        spreads = [timing.spread for timing in row.values() if timing.spread is not None]
        table.add_row(case.subject, str(case.test), *cells, f"{max(spreads):.1%}" if spreads else "")
    return table


def _baseline_table(report: BenchReport, kind: str) -> Table:
    contenders = [contender for contender in report.contenders if contender.variant == BASELINE]
    table = _new_table(kind, [contender.type.upper() for contender in contenders])
    ratios: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    for case in report.cases(kind):
        cells = []
        for contender in contenders:
            if ratio := report.speedup_over_baseline(case, contender.type):
                ratios[contender].append(ratio)
            cells.append(_cell(report, case, contender, ratio, decimals=3))
        table.add_row(case.subject, str(case.test), *cells)
    means = [f"({statistics.geometric_mean(column):.3f}x)" if column else "" for column in ratios.values()]
    table.add_row("geometric mean", "", *means)
    return table


def _new_table(kind: str, columns: list[str]) -> Table:
    _, subject, test = _HEADINGS[kind]
    table = Table(subject)
    for column in (test, *columns):
        table.add_column(column, justify="right")
    return table


def _text(table: Table, style: box.Box | None) -> str:
    table.box = style
    table.pad_edge = style is not None
    text = io.StringIO()
    Console(file=text, width=_UNWRAPPED, color_system=None, markup=False, emoji=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines() if line.strip())


def _cell(report: BenchReport, case: Case, contender: Contender, ratio: float | None = None, decimals: int = 2) -> str:
    timing = report.timings[case].get(contender)
    if timing and timing.not_timed:
        return timing.not_timed.status
    if timing is None or timing.median is None:
        return ""
    return _figure(timing.median) + (f" ({ratio:.{decimals}f}x)" if ratio else "")


def _figure(value: float) -> str:
    decimals = 2 if value < 10 else 1 if value < 1000 else 0
    return f"{value:,.{decimals}f}"


def _case_name(case: Case) -> str:
    return f"{case.subject}:{case.test}" if case.kind == OP else f"{case.subject} {case.test}"


def _notes(report: BenchReport) -> list[str]:
    """Why cells have no figure, once for each contender and reason."""
    subjects: dict[tuple[str, str, str], dict[str, None]] = {}
    for case, row in report.timings.items():
        for contender, timing in row.items():
            if reason := timing.not_timed:
                subjects.setdefault((contender.label, reason.status, str(reason)), {})[case.subject] = None
    return [f"{label} {status} on {', '.join(names)}: {reason}" for (label, status, reason), names in subjects.items()]
