"""The series' portable path compiles for AMD's GPUs without warnings, and its kernels without register spills."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import count, product
from pathlib import Path

from tq1gen.backends.cuda.compilation import is_ours, series_files, warnings_of
from tq1gen.backends.hip import HIP, rocm
from tq1gen.build.cmake import Build
from tq1gen.build.machine import cores
from tq1gen.build.progress import progress_bar
from tq1gen.runner.compile_database import read_compile_database
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject, concurrently

_DEFAULT_TARGETS = ("gfx90a", "gfx1030", "gfx1100", "gfx1201")  # CDNA 2 with waves of 64, and RDNA 2, 3 and 4
_REFERENCE = "GGML_TYPE_Q2_0"
_MMVQ = re.compile(r"13mul_mat_vec_qIL9ggml_type(\d+)(E.*)")  # the type's id, and the other template arguments


def check(subject: Subject) -> Outcome:
    # The folder of the tensor-core kernels is no part of a HIP build.
    tensor_cores = subject.sources() / HIP.sources / "ternary"
    files = series_files(subject.sources(), subject.formats)
    return compile_files(subject, [file for file in files if not file.is_relative_to(tensor_cores)])


def compile_files(subject: Subject, files: Sequence[Path]) -> Outcome:
    from tq1gen.edit.tree_types import type_numbers  # a machine that only runs a build may lack tree-sitter

    targets = rocm.named_targets(subject.settings) or rocm.gpu_targets() or list(_DEFAULT_TARGETS)
    settings = {**subject.settings, rocm.TARGETS: ";".join(targets), "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    outcome = Outcome()

    with tempfile.TemporaryDirectory() as folder, progress_bar("compiling") as show:
        Build(subject.sources(), Path(folder), HIP, settings).configure()
        commands = read_compile_database(Path(folder))
        missing = [file for file in files if file.resolve() not in commands]
        outcome.failures += [f"{file.name}: CMake does not build it" for file in missing]
        # One target at a time, since clang does not say for which one it reports a kernel.
        jobs, finished = list(product([file for file in files if file not in missing], targets)), count(1)

        def compile_file(job: tuple[Path, str]) -> LoggedRun:
            file, target = job
            command = commands[file.resolve()].without(lambda word: word.startswith("--offload-arch="))
            command = command.redirected(file, Path(folder, f"{file.stem}-{target}.o"))
            result = command.run(f"--offload-arch={target}", rocm.REPORT_OPTION, "-fno-caret-diagnostics")
            show(next(finished), len(jobs))
            return subject.logs.record(f"compile {file.name} for {target}", result)

        runs = concurrently(compile_file, jobs, cores())

    numbers = type_numbers(subject.sources())
    types = {numbers[format.ggml_type]: format.name for format in subject.formats}
    kernels = sum(judge(run, list(types), outcome) for run in runs)
    if not kernels and not outcome.failures:
        outcome.failures.append("clang reported none of the series' kernels, so their registers were not checked")
    names = [file.name for file in files]
    outcome.findings.append(f"{kernels} kernels of the series for {', '.join(targets)}, in {', '.join(names)}")
    for (_, target), run in zip(jobs, runs, strict=True):
        ratios = {name: list(mmvq_ratios(run, type_id, numbers[_REFERENCE])) for type_id, name in types.items()}
        if largest := [f"{name} {max(found):.2f}" for name, found in ratios.items() if found]:
            outcome.findings.append(f"{target}: MMVQ's registers over Q2_0's, at most: {', '.join(largest)}")
    outcome.data = {"architectures": targets, "files": names, "kernels": kernels}
    return outcome


def judge(run: LoggedRun, type_ids: Sequence[int], outcome: Outcome) -> int:
    """Adds the faults in one compiler's output to the outcome, and returns how many of our kernels it held."""
    if run.status != 0:
        outcome.failures.append(run.fault())
        return 0
    kernels = [kernel for kernel in rocm.reported_kernels(run.stdout) if is_ours(kernel.name, type_ids)]
    outcome.failures += warnings_of(run)
    outcome.failures += [
        f"{run.label}: {kernel.spilled_registers} registers spill in {kernel.name}"
        for kernel in kernels
        if kernel.spilled_registers
    ]
    return len(kernels)


def mmvq_ratios(run: LoggedRun, type_id: int, reference_id: int) -> Iterator[float]:
    """The registers of each of a type's MMVQ kernels, over those of the same variant for the reference type."""
    registers = {
        (int(match[1]), match[2]): kernel.registers
        for kernel in rocm.reported_kernels(run.stdout)
        if (match := _MMVQ.search(kernel.name))
    }
    for (its_type, variant), used in registers.items():
        if its_type == type_id and (reference := registers.get((reference_id, variant))):
            yield used / reference
