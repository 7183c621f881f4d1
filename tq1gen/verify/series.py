"""The first rung: the series is there at all. Without it llama.cpp falls back to the CPU and most checks would pass."""

from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.spec import Format
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import CUDA_SOURCES, Subject

DECODERS = CUDA_SOURCES / "ternary/formats.cuh"


def check(subject: Subject) -> Outcome:
    if subject.checkout:
        missing = [format for format in subject.formats if not _is_in_tree(subject.checkout, format)]
        place, remedy = subject.checkout, "Run `tq1gen apply` on it."
    else:
        compiled = subject.build().ternary_types()
        missing = [format for format in subject.formats if type_id(format) not in compiled]
        place, remedy = subject.folder, "Run `tq1gen apply` on its checkout and build again."
    present = [format.name for format in subject.formats if format not in missing]
    return Outcome(
        findings=[f"{place} has CUDA code for {', '.join(present)}"] if present else [],
        failures=[f"{place} has no CUDA code for {format.name}. {remedy}" for format in missing],
        data={"formats": present},
    )


def type_id(format: Format) -> int:
    """The number that stands for the format in a kernel's name."""
    if format.type_id is not None:
        return format.type_id
    from gguf import GGMLQuantizationType

    if format.name.upper() not in GGMLQuantizationType.__members__:
        raise InputError(f"The gguf package does not know the type {format.name}. Give its spec a `type_id`.")
    return int(GGMLQuantizationType[format.name.upper()])


def _is_in_tree(checkout: Path, format: Format) -> bool:
    decoders = checkout / DECODERS
    return decoders.is_file() and f"<{format.ggml_type}>".encode() in decoders.read_bytes()
