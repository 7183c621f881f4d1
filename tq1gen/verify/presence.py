"""The first rung: the series is there at all. Without it llama.cpp falls back to the CPU and most checks would pass."""

from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject


def check(subject: Subject) -> Outcome:
    apply = f"`tq1gen apply --backend {subject.backend.series}`"
    if checkout := subject.checkout:
        present = [format.name for format in subject.formats if subject.backend.is_patched_for(checkout, format)]
        remedy = f"Run {apply} on it."
    else:
        present = [format.name for format in subject.formats if format.name in subject.build().series_formats]
        remedy = f"Run {apply} on its checkout and build again."

    place, code = subject.checkout or subject.folder, f"{subject.backend.label} code"
    missing = [format.name for format in subject.formats if format.name not in present]
    return Outcome(
        findings=[f"{place} has {code} for {', '.join(present)}"] if present else [],
        failures=[f"{place} has no {code} for {name}. {remedy}" for name in missing],
        data={"formats": present},
    )
