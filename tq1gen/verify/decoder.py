"""The checkout's decoders, compiled for the host, against its CPU dequantize, and that against a spec's examples."""

import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tq1gen import host
from tq1gen.build.machine import require_tool, run_tool
from tq1gen.resources import TEMPLATES
from tq1gen.spec.format import Example, Format
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject

_HARNESS = TEMPLATES / "verify/decoder.cpp"
_EXAMPLE_HARNESS = TEMPLATES / "verify/example.cpp"
_EXAMPLE_TOLERANCE = 1e-3  # a weight may be written with fewer figures than its FP16 scale has


def check(subject: Subject, harness: Path = _HARNESS, formats: Sequence[Format] = ()) -> Outcome:
    checkout = subject.sources()
    if not (drop_unused_code := host.SYSTEM.drop_unused_code):
        raise NotRun("needs the linker of Linux or macOS")
    compiler = require_tool(os.environ.get("CXX") or "c++", "Install a C++ compiler such as g++, or name one in CXX.")
    decoders = [header.parent for header in checkout.glob("ggml/src/*/ternary/**/formats.cuh")]
    includes = [f"-I{folder}" for folder in (checkout / "ggml/include", checkout / "ggml/src", *decoders)]
    outcome = Outcome()

    def step(label: str, *command: str | Path) -> str | None:
        run = subject.logs.record(f"decoder {label}", run_tool(*command))
        if run.status != 0:
            outcome.failures.append(run.fault())
        return run.stdout.strip() if run.status == 0 else None

    with tempfile.TemporaryDirectory() as folder:
        reference, program = Path(folder, "ggml-quants.o"), Path(folder, "decoder")
        # The linker drops the functions that are not called, and with them the need for the rest of ggml.
        as_c = ["-x", "c", "-c", "-D_GNU_SOURCE", "-ffunction-sections", "-fdata-sections", *includes]
        if step("reference", compiler, *as_c, checkout / "ggml/src/ggml-quants.c", "-o", reference) is None:
            return outcome
        for format in formats or subject.formats:
            names = [f"-DTYPE={format.ggml_type}", f"-DBLOCK=block_{format.name}"]
            options = ["-std=c++17", "-O2", "-fno-strict-aliasing", drop_unused_code, *includes, *names]
            options += [f"-DDEQUANTIZE=dequantize_row_{format.name}", f"-DWEIGHTS={format.weights}"]
            if step(f"{format.name} build", compiler, *options, harness, reference, "-o", program) is None:
                continue
            if summary := step(format.name, program):
                outcome.findings.append(f"{format.name}: {summary}")
            build: list[str | Path] = [compiler, *options, _EXAMPLE_HARNESS, reference, "-o", program]
            if not format.examples or step(f"{format.name} examples build", *build) is None:
                continue
            for number, example in enumerate(format.examples, 1):
                label = f"{format.name} example {number}"
                if printed := step(label, program, *example.data.hex(" ").split()):
                    _judge_example(label, example, [float(word) for word in printed.split()], outcome)
    return outcome


def _judge_example(label: str, example: Example, weights: list[float], outcome: Outcome) -> None:
    for index, (found, wanted) in enumerate(zip(weights, example.weights, strict=True)):
        if not math.isclose(found, wanted, rel_tol=_EXAMPLE_TOLERANCE):
            outcome.failures.append(f"{label}: weight {index} is {wanted:g}, but the patched ggml makes it {found:g}")
            return
    outcome.findings.append(f"{label}: ggml gives its {len(weights)} weights")
