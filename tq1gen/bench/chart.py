"""A report as a picture: bars for the models, and time against batch size for the ops."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator, StrMethodFormatter

from tq1gen.bench.plan import BASELINE, Contender
from tq1gen.bench.report import MODEL, OP, UNITS, BenchReport, Case

_COLUMNS = 2
_PANEL_INCHES = (6.0, 3.8)
_BAR_GROUP_WIDTH = 0.85
_CURVE_POINTS = 3  # shapes timed at fewer batch sizes are left to the table, unless there are no others


def draw(report: BenchReport, path: Path) -> bool:
    """False if the report has no figure to draw."""
    contenders = [contender for contender in report.contenders if contender.variant != BASELINE]
    colours = {contender: f"C{index}" for index, contender in enumerate(contenders)}
    by_test: dict[int | str, list[Case]] = {}
    by_shape: dict[str, list[Case]] = {}
    for case in report.timings:
        if any(report.median(case, contender) for contender in contenders):
            (by_shape.setdefault(case.subject, []) if case.kind == OP else by_test.setdefault(case.test, [])).append(
                case
            )
    curves = [cases for cases in by_shape.values() if len(cases) >= _CURVE_POINTS] or by_shape.values()
    panels: list[Callable[[Axes], None]] = [
        *(partial(_draw_bars, report, colours, cases) for cases in by_test.values()),
        *(partial(_draw_curves, report, colours, cases) for cases in curves),
    ]
    if not panels:
        return False

    columns = min(_COLUMNS, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1]), layout="constrained")
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes)
    figure.suptitle(report.device, parse_math=False)
    handles = [Patch(color=colour, label=contender.label) for contender, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize="small")
    figure.savefig(path, dpi=120)
    return True


def _draw_bars(report: BenchReport, colours: dict[Contender, str], cases: list[Case], axes: Axes) -> None:
    # The models' speeds are orders of magnitude apart, so the bars are ratios where there is a reference.
    relative = all(report.median(case, report.reference) for case in cases)
    width = _BAR_GROUP_WIDTH / len(colours)
    for column, (contender, colour) in enumerate(colours.items()):
        for row, case in enumerate(cases):
            if median := report.median(case, contender):
                height = (report.speedup(case, contender) if relative else None) or median
                bar = axes.bar(row + (column - (len(colours) - 1) / 2) * width, height, width, color=colour)
                axes.bar_label(bar, [f"{median:,.0f}"], rotation=90, padding=2, fontsize="x-small")
    axes.set_xticks(range(len(cases)), [case.subject for case in cases], parse_math=False)
    axes.set_ylabel(f"speed relative to {report.reference.label}" if relative else UNITS[MODEL])
    axes.set_title(f"{cases[0].test}, labelled in {UNITS[MODEL]}")
    axes.margins(y=0.2)


def _draw_curves(report: BenchReport, colours: dict[Contender, str], cases: list[Case], axes: Axes) -> None:
    cases = sorted(cases, key=lambda case: int(case.test))
    for contender, colour in colours.items():
        times = [report.median(case, contender) or math.nan for case in cases]
        axes.plot([int(case.test) for case in cases], times, color=colour, marker="o", markersize=3)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    axes.set(title=cases[0].subject, xlabel="batch size", ylabel="microseconds")
    axes.grid(alpha=0.3)
