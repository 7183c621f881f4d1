"""The first rung: the series is there at all. Without it llama.cpp falls back to the CPU and most checks would pass."""

from collections.abc import Callable
from pathlib import Path

from tq1gen.build.backend import CUDA
from tq1gen.build.formats import type_id
from tq1gen.spec import Format
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import CUDA_SOURCES, Subject

DECODERS = CUDA_SOURCES / "ternary/formats/formats.cuh"


def check(subject: Subject) -> Outcome:
    if checkout := subject.checkout:
        return judge(subject, lambda format: _is_in_tree(checkout, format))
    compiled = subject.build().ternary_types()
    return judge(subject, lambda format: type_id(format) in compiled)


def judge(subject: Subject, is_there: Callable[[Format], bool]) -> Outcome:
    apply = "`tq1gen apply`" if subject.backend is CUDA else f"`tq1gen apply --backend {subject.backend.name}`"
    place = subject.checkout or subject.folder
    remedy = f"Run {apply} on it." if subject.checkout else f"Run {apply} on its checkout and build again."
    code = f"{subject.backend.label} code"
    present = [format.name for format in subject.formats if is_there(format)]
    missing = [format.name for format in subject.formats if format.name not in present]
    return Outcome(
        findings=[f"{place} has {code} for {', '.join(present)}"] if present else [],
        failures=[f"{place} has no {code} for {name}. {remedy}" for name in missing],
        data={"formats": present},
    )


def _is_in_tree(checkout: Path, format: Format) -> bool:
    """The decoders alone are no proof, since the SYCL series adds them too."""
    files = (checkout / DECODERS, checkout / CUDA_SOURCES / "common.cuh")
    return all(file.is_file() and f"<{format.ggml_type}>".encode() in file.read_bytes() for file in files)
