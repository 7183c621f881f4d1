"""What a series must have for a model."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen import host
from tq1gen.errors import InputError
from tq1gen.inspect.report import TypeTotal, inspect_model
from tq1gen.inspect.splits import model_stem
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped

# No choice of formats loads a file with one of these findings.
REFUSALS = frozenset({"needs_conversion", "unknown_type", "ragged_rows", "wrong_size"})


@dataclass(frozen=True)
class ModelNeeds:
    first_file: Path
    missing_formats: list[str]  # the shipped ones that its tensors have, less those that are present already


def model_needs(model: Path, present: Sequence[Format], refusals: Collection[str] = REFUSALS) -> ModelNeeds:
    others = [name for name in shipped(Format) if name not in {format.name for format in present}]
    report = inspect_model(model, [*map(load_format, others), *present])
    refused = [finding for finding in report.findings if finding.kind in refusals]
    faults = [*(finding.message for finding in refused), *_other_ids(model, report.types, present)]
    if {finding.kind for finding in refused} == {"needs_conversion"}:
        faults[-1] += f"\n  {_convert_command(model, 'converted')}"
    if faults:
        raise InputError("\n".join(f"{model}: {fault}" for fault in faults))
    stored = {total.type.lower() for total in report.types}
    return ModelNeeds(Path(report.files[0]), [name for name in others if name in stored])


def _other_ids(model: Path, types: Sequence[TypeTotal], formats: Sequence[Format]) -> Iterator[str]:
    ids = {format.name: format.type_id for format in formats if format.type_id is not None}
    for stored in types:
        name = stored.type.lower()
        if (wanted := ids.get(name, stored.id)) != stored.id:
            spec, spec_file = f"{{name: {name}, extends: {name}, type_id: {wanted}}}", f"{name}-{wanted}.yaml"
            yield (
                f"The file has {stored.type} under the id {stored.id}, but this tree has it under {wanted}. "
                "This writes a copy with that id:\n"
                f"  echo {shlex.quote(spec)} > {spec_file} && {_convert_command(model, str(wanted))} --to {spec_file}"
            )


def _convert_command(model: Path, suffix: str) -> str:
    output = model.absolute().with_name(f"{model_stem(model)}-{suffix}.gguf")
    return host.join_command(["tq1gen", "convert", str(model.absolute()), str(output)])
