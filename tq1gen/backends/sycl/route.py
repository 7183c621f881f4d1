"""Reads from the backend's debug log which precision the weights went to. The op cases pass in either."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tq1gen.verify.op_cases import Cases, of_types, run_cases
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject

OTHER_TYPE = "q4_0"

_CONVERSION = re.compile(r"\tsrc0='.*?':type=(\w+);.* : converting src0 to (fp16|fp32)$", re.MULTILINE)
_LIBRARY = re.compile(r"ternary fp16 GEMM by (\w+)")
_DEBUG = {"GGML_SYCL_DEBUG": "1"}
_FP16_BUILD = "GGML_SYCL_F16: yes"


@dataclass(frozen=True)
class _Probe:
    what: str
    op: str
    parameters: str
    precision: str | None  # None for mat-vec, which converts no weights
    env: Mapping[str, str] = field(default_factory=dict)


def _products(tokens: str) -> str:
    return rf",type_b=f32,m=\d{{1,3}},n=({tokens}),k=\d{{1,4}},bs=\[1,1\],nr=\[1,1\]"


_BATCHES = _Probe("batches", "MUL_MAT", _products("9|16|64"), "fp16")
_PROBES = (
    _BATCHES,
    _Probe("up to 8 tokens", "MUL_MAT", _products("[1-8]"), None),
    _Probe("the user asks for F32", "MUL_MAT", _BATCHES.parameters, "fp32", {"GGML_SYCL_DYNAMIC_PRECISION": "F32"}),
    _Probe("the op asks for F32", "MUL_MAT_F32_REQUEST", "", "fp32"),
)


def check(subject: Subject) -> Outcome:
    outcome = Outcome()
    names = [format.name for format in subject.formats]
    for probe in _PROBES:
        log = _run(subject, probe, names, outcome)
        for name in names:
            _judge(log, name, probe.what, probe.precision, outcome)
        if probe is _BATCHES:
            outcome.data["libraries"] = sorted(set(_LIBRARY.findall(log)))
            outcome.findings.append(f"the FP16 GEMM ran in: {', '.join(outcome.data['libraries']) or 'no library'}")

    log = _run(subject, _BATCHES, [OTHER_TYPE], outcome)
    _judge(log, OTHER_TYPE, _BATCHES.what, "fp16" if _FP16_BUILD in log else "fp32", outcome)
    return outcome


def uses_onednn(subject: Subject) -> bool:
    """That depends on the build, the device and the user's settings, so only a product can tell."""
    cases = Cases("route library", [_BATCHES.op], of_types(subject.formats[0].name) + _BATCHES.parameters, _DEBUG)
    return "oneDNN" in _LIBRARY.findall(run_cases(subject, cases).run.stderr)


def _run(subject: Subject, probe: _Probe, names: Sequence[str], outcome: Outcome) -> str:
    """The log of the probe's cases. Each type must have one that ran, or an empty log would pass for mat-vec."""
    label = f"route {' '.join(names)} {probe.what}"
    env = {**_DEBUG, **probe.env}
    results = run_cases(subject, Cases(label, [probe.op], of_types(*names) + probe.parameters, env))
    outcome.failures += results.failures
    for name in names:
        if not re.search(rf"{of_types(name)}.*\): OK", results.run.stdout):
            outcome.failures.append(f"{name}, {probe.what}: no case passed ({results.run.log.name})")
    return results.run.stderr


def _judge(log: str, name: str, what: str, wanted: str | None, outcome: Outcome) -> None:
    seen = Counter(precision for type_name, precision in _CONVERSION.findall(log) if type_name == name)
    outcome.data.setdefault("conversions", {}).setdefault(name, {})[what] = dict(seen)
    found = ", ".join(f"{count} conversions to {precision}" for precision, count in seen.items()) or "no conversion"
    if set(seen) == ({wanted} if wanted else set()):
        outcome.findings.append(f"{name}, {what}: {found}")
    else:
        outcome.failures.append(f"{name}, {what}: {found}, but the weights should go to {wanted or 'mat-vec'}")
