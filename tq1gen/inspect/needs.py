"""Which formats a series must have for a model."""

from collections.abc import Sequence
from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.inspect.report import inspect_model
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped

# No choice of formats loads a file with one of these findings.
_REFUSALS = {"needs_conversion", "unknown_type", "ragged_rows", "wrong_size"}


def missing_formats(model: Path, present: Sequence[Format]) -> list[str]:
    """The names of the shipped formats that the model's tensors have, less those that are present already."""
    others = [name for name in shipped(Format) if name not in {format.name for format in present}]
    report = inspect_model(model, [*map(load_format, others), *present])
    if faults := [finding.message for finding in report.findings if finding.kind in _REFUSALS]:
        raise InputError("\n".join(f"{model}: {fault}" for fault in faults))
    return [name for name in others if any(total.type.lower() == name for total in report.types)]
