"""The report, for a reader."""

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from tq1gen.inspect.advice import Advice
from tq1gen.inspect.findings import Finding
from tq1gen.inspect.header import printable
from tq1gen.inspect.report import Report


def print_report(report: Report) -> None:
    sections = [_headline(report)]
    if report.types:
        sections += [_text(_types_table(report)), _text(_placement_table(report)), _verdict(report)]
    print(*sections, *map(_finding, report.findings), _advice(report.advice), sep="\n\n")


def _text(table: Table) -> str:
    lines = Console().render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def _headline(report: Report) -> str:
    facts = [report.architecture or "no architecture", _tensor_count(sum(total.tensors for total in report.types))]
    parts = f" in {len(report.files)} files" if len(report.files) > 1 else ""
    return f"{printable(report.files[0])}: {', '.join(facts)}, {decimal(report.bytes)}{parts}"


def _types_table(report: Report) -> Table:
    table = Table(
        _label("type"), *map(_figure, ("tensors", "size", "share", "bits a weight")), box=None, pad_edge=False
    )
    for total in report.types:
        share = f"{total.bytes / report.bytes:.1%}" if report.bytes else ""
        bits = f"{8 * total.bytes / total.weights:.2f}" if total.weights else ""
        table.add_row(total.type, str(total.tensors), decimal(total.bytes), share, bits)
    return table


def _placement_table(report: Report) -> Table:
    columns = [_label("type"), _label("role"), _figure("size"), _label("stock"), _label("series"), Column("why")]
    table = Table(*columns, box=None, pad_edge=False)
    for group in report.placement:
        table.add_row(
            group.type, group.role, decimal(group.bytes), group.without_series, group.with_series, group.reason
        )
    return table


def _verdict(report: Report) -> str:
    without, with_series = (
        "the model does not load" if size is None else f"{decimal(size)} of weights are on the GPU"
        for size in (report.gpu_bytes.without_series, report.gpu_bytes.with_series)
    )
    return f"Stock llama.cpp: {without}.\nWith the series for {', '.join(report.formats).upper()}: {with_series}."


def _finding(finding: Finding) -> str:
    if not finding.tensors:
        return f"- {finding.message}"
    others = f" and {len(finding.tensors) - 1} more" if len(finding.tensors) > 1 else ""
    return f"- {finding.message}\n  {finding.tensors[0]}{others}"


def _advice(advice: Advice) -> str:
    if advice.command is None:
        return f"Speed-up: {advice.speed_up}"
    command = printable(advice.command)
    return f"Speed-up: {advice.speed_up}\nWith your checkout in the folder llama.cpp, run:\n\n  {command}"


def _tensor_count(count: int) -> str:
    return "1 tensor" if count == 1 else f"{count or 'no'} tensors"


def _label(heading: str) -> Column:
    return Column(heading, no_wrap=True)


def _figure(heading: str) -> Column:
    return Column(heading, justify="right", no_wrap=True)
