"""The kernels that really run for a prompt and for a token, as Nsight Compute sees them, are the patches' own."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tq1gen.backends.cuda import CUDA, PORTABLE_VARIABLE
from tq1gen.backends.cuda.expected_kernels import declared_kernels, expected_kernels, has_tensor_core_kernels, unmet
from tq1gen.build.machine import find_tool
from tq1gen.layouts.spec import small_layouts
from tq1gen.spec import Format
from tq1gen.spec.series import Kernel
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.model import CONTEXT
from tq1gen.verify.model_files import model_files
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.published import formats_of, what_the_tree_lacks, write_layout
from tq1gen.verify.subject import Subject, concurrently

_PHASES = {"prompts": ("-p", str(CONTEXT), "-n", "0"), "generation": ("-p", "0", "-n", "1")}
# One metric needs one pass, so no kernel is replayed; and the GPU's clocks are left as they are.
_NCU_OPTIONS = ("--clock-control", "none", "--cache-control", "none", "--metrics", "gpu__time_duration.sum", "--csv")

_REFUSAL = re.compile(r"==ERROR== (.*(?:ERR_NVGPU|initialize the profiler|not supported).*)")
_CAPABILITY = re.compile(r"Device 0: .*compute capability (\d+)\.(\d)")
_TAKEN_PATH = re.compile(r"ggml_ternary: \w+ takes the (.*)")
_FUNCTION = re.compile(r"(\w+)(?:[<(]|$)")
# The models have no other quantized type. Their F16 output matrix converts activations only, with another kernel.
_CONVERSION = re.compile(r"dequantize_block\w*")
_REPORTED = re.compile(r"ternary_\w+|mul_mat_(?:vec_)?q\w*")


class _Model(NamedTuple):
    file: Path
    format: Format
    kind: str  # as the patches' `kernels` name it


class _Job(NamedTuple):
    model: _Model
    path: str
    phase: str


def check(subject: Subject) -> Outcome:
    subject.gpu()
    outcome = Outcome()
    with model_files(subject, outcome) as files, tempfile.TemporaryDirectory(prefix="tq1gen-models-") as folder:
        models = [_Model(file.path, file.format, file.kind) for file in files]
        models += _hybrids(subject, Path(folder), outcome)
        jobs = [_Job(model, path, phase) for model in models for path in CUDA.paths for phase in _PHASES]

        if ncu := find_tool("ncu"):
            runs = concurrently(lambda job: _run(subject, job, [str(ncu), *_NCU_OPTIONS]), jobs)
            refusal = _REFUSAL.search(runs[0].stdout + runs[0].stderr) if runs and not _launches(runs[0]) else None
            obstacle = f"ncu cannot profile on this machine: {refusal[1]}" if refusal else None
        else:
            obstacle = "ncu is not installed, or not on PATH. It comes with the CUDA toolkit, as Nsight Compute"
        if obstacle:
            # Most desktops deny the profiler, and a build without the fast path must not pass there either.
            outcome.reason_not_run = f"{obstacle}. Only the path that llama.cpp logs was checked"
            jobs = [job for job in jobs if job.path == "default" and job.model.kind == "dense"]
            runs = concurrently(lambda job: _run(subject, job), jobs)

    for job, run in zip(jobs, runs, strict=True):
        if run.status != 0 and (lacking := what_the_tree_lacks(run.stderr + run.stdout)):
            outcome.findings.append(f"{job.model.file.stem} was not profiled: {lacking}")
        elif (expected := _expected(subject, job, run, outcome)) is not None:
            (_judge_log if obstacle else _judge_launches)(job, run, expected, outcome)
    outcome.findings = list(dict.fromkeys(outcome.findings))
    return outcome


def _hybrids(subject: Subject, folder: Path, outcome: Outcome) -> list[_Model]:
    layout = next(layout for layout in small_layouts() if layout.delta_net and layout.rotation)
    formats = formats_of(layout, subject.formats)
    files = concurrently(lambda format: write_layout(subject, layout, format, folder), formats)
    outcome.failures += [f"{layout.name}: {file}" for file in files if isinstance(file, str)]
    return [
        _Model(file, format, "hybrid") for file, format in zip(files, formats, strict=True) if isinstance(file, Path)
    ]


def _run(subject: Subject, job: _Job, under: Sequence[str] = ()) -> LoggedRun:
    options = [*_PHASES[job.phase], "-r", "1", "--no-warmup", "-t", "1", "-dev", subject.gpu().name, "-ngl", "99", "-v"]
    label = f"profile {job.model.file.stem} {job.path} {job.phase}"
    return subject.run(label, "llama-bench", "-m", job.model.file, *options, env=CUDA.paths[job.path], under=under)


def _expected(subject: Subject, job: _Job, run: LoggedRun, outcome: Outcome) -> list[Kernel] | None:
    """By the GPU, not by the code that was compiled for it: a build for an older one has no fast path here."""
    capability = _CAPABILITY.search(run.stderr + run.stdout)
    if run.status != 0 or not capability:
        outcome.failures.append(run.fault(None if run.status != 0 else "the log names no compute capability"))
        return None
    number = 100 * int(capability[1]) + 10 * int(capability[2])
    is_fast = job.path == "default" and has_tensor_core_kernels(subject.selection.archs, number, job.phase)
    return expected_kernels(declared_kernels(job.model.format), job.model.kind, job.phase, is_fast=is_fast)


def _judge_log(job: _Job, run: LoggedRun, expected: Sequence[Kernel], outcome: Outcome) -> None:
    taken = _TAKEN_PATH.search(run.stderr + run.stdout)
    path = taken[1].strip() if taken else "path of an unpatched llama.cpp"
    outcome.findings.append(f"{job.model.file.stem} takes the {path}")
    if any(kernel.path == "default" for kernel in expected) and not path.startswith("tensor-core"):
        outcome.failures.append(f"{run.label}: this GPU has a fast path, but the build takes the {path}")


def _judge_launches(job: _Job, run: LoggedRun, expected: Sequence[Kernel], outcome: Outcome) -> None:
    launches = _launches(run)
    matrix_kernels = Counter({name: count for name, count in launches.items() if _REPORTED.fullmatch(name)})
    listed = ", ".join(f"{name} x{count}" for name, count in matrix_kernels.most_common()) or "no matrix kernel"
    name = job.model.file.stem
    outcome.findings.append(f"{name}, {job.path} path, {job.phase}: {launches.total()} launches; {listed}")
    outcome.data.setdefault(name, {}).setdefault(job.path, {})[job.phase] = dict(launches)

    faults = list(unmet(expected, launches))
    if not matrix_kernels:
        faults.append(f"none of {launches.total()} launches is a ternary matrix kernel")
    if conversions := sum(count for kernel, count in launches.items() if _CONVERSION.fullmatch(kernel)):
        faults.append(f"{conversions} weight conversions")
    if PORTABLE_VARIABLE in CUDA.paths[job.path]:
        fast = [kernel for kernel in declared_kernels(job.model.format) if kernel.path == "default"]
        if any(launches[name] for kernel in fast if kernel.at_most is None for name in kernel.name):
            faults.append(f"{PORTABLE_VARIABLE} did not switch the tensor-core kernels off")
    outcome.failures += [f"{run.label}: {fault} ({run.log.name})" for fault in faults]


def _launches(run: LoggedRun) -> Counter[str]:
    """By the function's name, without its namespace, template arguments and parameters."""
    table = csv.DictReader(line for line in run.stdout.splitlines() if line.startswith('"'))
    signatures = {row.get("ID"): row.get("Kernel Name") or "" for row in table}.values()
    return Counter(function[1] for function in map(_FUNCTION.search, signatures) if function)
