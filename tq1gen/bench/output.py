"""The files that `--output` asks for."""

import importlib.util
import json
from pathlib import Path

from tq1gen.bench.report import BenchReport
from tq1gen.bench.table import render


def save_json(report: BenchReport, folder: Path) -> None:
    """Atomic, so that a run that is killed leaves all that it had measured."""
    partial = folder / "bench.json.partial"
    partial.write_text(json.dumps(report.as_json(), indent=1) + "\n", encoding="utf-8")
    partial.replace(folder / "bench.json")


def save_all(report: BenchReport, folder: Path) -> str | None:
    """Returns why there is no chart, if there is none."""
    save_json(report, folder)
    (folder / "bench.md").write_text(render(report, markdown=True) + "\n", encoding="utf-8")
    chart = folder / "bench.png"
    chart.unlink(missing_ok=True)  # an earlier run's would contradict the table
    if importlib.util.find_spec("matplotlib") is None:
        return "No chart: it needs matplotlib, which the `plot` extra installs."
    from tq1gen.bench.chart import draw

    return None if draw(report, chart) else "No chart: nothing was timed."
