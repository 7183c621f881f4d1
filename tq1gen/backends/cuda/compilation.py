"""The files that the series adds or edits compile without warnings, and its kernels without register spills."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tq1gen.backends.cuda import ARCHITECTURES, CUDA
from tq1gen.backends.cuda.ptxas import REPORT_OPTION, reported_kernels
from tq1gen.backends.cuda.toolkit import Toolkit, gpu_architectures
from tq1gen.build.cmake import Build
from tq1gen.build.machine import cores, find_tool
from tq1gen.build.progress import progress_bar
from tq1gen.runner.compile_database import CompileCommand, read_compile_database
from tq1gen.spec import Format
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject, concurrently

# ptxas reports serialized wgmma instructions only as information, though they cost most of their speed.
_WARNING = re.compile(r"^.*(?:\bwarning\b[^:\n]*:|Potential Performance Loss).*$", re.MULTILINE)


def check(subject: Subject) -> Outcome:
    return compile_files(subject, series_files(subject.sources(), subject.formats))


def series_files(checkout: Path, formats: Sequence[Format]) -> list[Path]:
    """The translation units that name one of the formats or the series' code. Edited headers come in through them."""
    ours = re.compile("|".join([r"ternary[/_:]", *(rf"\b{format.ggml_type}\b" for format in formats)]))
    return [
        path
        for path in sorted((checkout / CUDA.sources).rglob("*.cu"))
        if "ternary" in path.relative_to(checkout).parts
        or ours.search(path.read_text(encoding="utf-8", errors="replace"))
    ]


@contextmanager
def compile_commands(subject: Subject) -> Iterator[Mapping[Path, CompileCommand]]:
    """The checkout's own commands, from a folder of ours so that the user's build stays as it is."""
    architectures = ";".join(_architectures(subject))
    settings = {**subject.settings, ARCHITECTURES: architectures, "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    with tempfile.TemporaryDirectory() as folder:
        Build(subject.sources(), Path(folder), CUDA, settings).configure()
        yield read_compile_database(Path(folder))


def compile_files(subject: Subject, files: Sequence[Path]) -> Outcome:
    from tq1gen.edit.tree_types import type_numbers  # a machine that only runs a build may lack tree-sitter

    architectures = _architectures(subject)
    launcher = list(filter(None, [find_tool("ccache")]))  # it replays the compiler's messages too
    outcome = Outcome()

    with compile_commands(subject) as commands, progress_bar("compiling") as show:
        outcome.failures += [
            f"{file.name}: CMake does not build it" for file in files if file.resolve() not in commands
        ]
        # The largest first, so that the slowest does not start last.
        queue = sorted((file for file in files if file.resolve() in commands), key=lambda file: -file.stat().st_size)
        done: list[Path] = []

        def compile_file(file: Path) -> LoggedRun:
            result = commands[file.resolve()].run(REPORT_OPTION, launcher=launcher)
            done.append(file)
            show(len(done), len(queue))
            return subject.logs.record(f"compile {_name(subject, file)}", result)

        runs = concurrently(compile_file, queue, cores())

    numbers = type_numbers(subject.sources())
    type_ids = [numbers[format.ggml_type] for format in subject.formats]
    kernels = sum(judge(run, type_ids, outcome) for run in runs)
    if not kernels and not outcome.failures:
        outcome.failures.append("ptxas reported none of the series' kernels, so their registers were not checked")
    names = [_name(subject, file) for file in files]
    outcome.findings.append(f"{kernels} kernels of the series for {', '.join(architectures)}, in {', '.join(names)}")
    outcome.data = {"architectures": architectures, "files": names, "kernels": kernels}
    return outcome


def judge(run: LoggedRun, type_ids: Sequence[int], outcome: Outcome) -> int:
    """Adds the faults in one compiler's output to the outcome, and returns how many of our kernels it held."""
    if run.status != 0:
        outcome.failures.append(run.fault())
        return 0
    outcome.failures += warnings_of(run)
    kernels = [kernel for kernel in reported_kernels(run.stdout) if is_ours(kernel.name, type_ids)]
    outcome.failures += [
        f"{run.label}: {kernel.spilled_bytes} bytes of spills on {kernel.architecture} in {kernel.name}"
        for kernel in kernels
        if kernel.spilled_bytes
    ]
    return len(kernels)


def warnings_of(run: LoggedRun) -> list[str]:
    return [f"{run.label}: {line}" for line in dict.fromkeys(_WARNING.findall(run.stdout))]


def is_ours(mangled_name: str, type_ids: Sequence[int]) -> bool:
    """Whether a kernel is the series' own, or one of llama.cpp's for one of its types."""
    return any(mark in mangled_name for mark in ["ternary", *(f"9ggml_type{number}E" for number in type_ids)])


def _name(subject: Subject, file: Path) -> str:
    """Several of the series' folders have a file of one name."""
    return file.absolute().relative_to(subject.sources() / CUDA.sources).as_posix()


def _architectures(subject: Subject) -> list[str]:
    """The named ones, else this machine's, else nvcc's oldest and the first of each GPU family with a spec."""
    named = re.findall(r"\d+[af]?", subject.settings.get(ARCHITECTURES, "") or " ".join(gpu_architectures()))
    if not named:
        known = Toolkit.find(subject.settings.get("CMAKE_CUDA_COMPILER")).architectures
        families = [arch.compute_capability for arch in subject.selection.archs if arch.compute_capability]
        firsts = {family.min // 10 for family in families}.intersection(known)  # llama.cpp's 860 is nvcc's 86
        named = list(map(str, sorted({known[0], *firsts})))
    return [f"{name}-real" for name in dict.fromkeys(named)]  # PTX alone has no registers to spill
