"""Which formats a series must have for a model."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.inspect.report import TypeTotal, inspect_model
from tq1gen.inspect.splits import model_stem
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped

# No choice of formats loads a file with one of these findings.
_REFUSALS = {"needs_conversion", "unknown_type", "ragged_rows", "wrong_size"}


def missing_formats(model: Path, present: Sequence[Format]) -> list[str]:
    """The names of the shipped formats that the model's tensors have, less those that are present already."""
    others = [name for name in shipped(Format) if name not in {format.name for format in present}]
    report = inspect_model(model, [*map(load_format, others), *present])
    faults = [finding.message for finding in report.findings if finding.kind in _REFUSALS]
    faults += [
        _other_id(model, total, format)
        for total in report.types
        for format in present
        if total.type.lower() == format.name and format.type_id not in (None, total.id)
    ]
    if faults:
        raise InputError("\n".join(f"{model}: {fault}" for fault in faults))
    return [name for name in others if any(total.type.lower() == name for total in report.types)]


def _other_id(model: Path, stored: TypeTotal, format: Format) -> str:
    spec = f"{{name: {format.name}, extends: {format.name}, type_id: {format.type_id}}}"
    spec_file, output = f"{format.name}-{format.type_id}.yaml", f"{model_stem(model)}-{format.type_id}.gguf"
    convert = ["tq1gen", "convert", str(model.absolute()), output, "--to", spec_file]
    return (
        f"The file has {stored.type} under the id {stored.id}, but this tree has it under {format.type_id}. "
        f"This writes a copy with that id:\n  echo {shlex.quote(spec)} > {spec_file} && {shlex.join(convert)}"
    )
