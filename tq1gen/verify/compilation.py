"""The files that the series adds or edits compile without warnings, and its kernels without register spills."""

import json
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tq1gen.build.cmake import ARCHITECTURES, Build
from tq1gen.build.formats import type_id
from tq1gen.build.machine import cores, find_tool, gpu_architectures, run_tool
from tq1gen.build.progress import progress_bar
from tq1gen.build.ptxas import REPORT_OPTION, reported_kernels
from tq1gen.build.toolkit import Toolkit
from tq1gen.spec import Format
from tq1gen.verify.logs import Run
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import CUDA_SOURCES, Subject, concurrently

# ptxas reports serialized wgmma instructions only as information, though they cost most of their speed.
_WARNING = re.compile(r"^.*(?:\bwarning\b[^:\n]*:|Potential Performance Loss).*$", re.MULTILINE)


def check(subject: Subject) -> Outcome:
    return compile_files(subject, series_files(subject.sources(), subject.formats))


def series_files(checkout: Path, formats: Sequence[Format]) -> list[Path]:
    """The translation units that name one of the formats or the series' code. Edited headers come in through them."""
    ours = re.compile("|".join([r"ternary[/_]", *(rf"\b{format.ggml_type}\b" for format in formats)]))
    return [
        path
        for path in sorted((checkout / CUDA_SOURCES).rglob("*.cu"))
        if path.parent.name == "ternary" or ours.search(path.read_text(encoding="utf-8", errors="replace"))
    ]


def compile_files(subject: Subject, files: Sequence[Path]) -> Outcome:
    from tq1gen.edit.tree_types import type_numbers  # a machine that only runs a build may lack tree-sitter

    architectures = _architectures(subject)
    settings = {**subject.settings, ARCHITECTURES: ";".join(architectures), "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    launcher = list(filter(None, [find_tool("ccache")]))  # it replays the compiler's messages too
    outcome = Outcome()

    # The commands are the checkout's own, from a folder of ours so that the user's build stays as it is.
    with tempfile.TemporaryDirectory() as folder:
        Build(subject.sources(), Path(folder), settings).configure()
        database = json.loads(Path(folder, "compile_commands.json").read_text(encoding="utf-8"))
        entries = {Path(entry["file"]).resolve(): entry for entry in database}
        outcome.failures += [f"{file.name}: CMake does not build it" for file in files if file.resolve() not in entries]
        # The largest first, so that the slowest does not start last.
        queue = sorted((file for file in files if file.resolve() in entries), key=lambda file: -file.stat().st_size)
        done: list[Path] = []

        with progress_bar("compiling") as show:

            def compile_file(file: Path) -> Run:
                entry = entries[file.resolve()]
                command = shlex.split(entry["command"])
                Path(entry["directory"], command[command.index("-o") + 1]).parent.mkdir(parents=True, exist_ok=True)
                result = run_tool(*launcher, *command, REPORT_OPTION, cwd=Path(entry["directory"]))
                done.append(file)
                show(len(done), len(queue))
                return subject.logs.record(f"compile {file.name}", result)

            runs = concurrently(compile_file, queue, cores())

    numbers = type_numbers(subject.sources())  # a spec of a type that the tree defines may lack its id
    formats = [format.model_copy(update={"type_id": numbers.get(format.ggml_type)}) for format in subject.formats]
    kernels = sum(judge(run, formats, outcome) for run in runs)
    if not kernels and not outcome.failures:
        outcome.failures.append("ptxas reported none of the series' kernels, so their registers were not checked")
    names = [file.name for file in files]
    outcome.findings.append(f"{kernels} kernels of the series for {', '.join(architectures)}, in {', '.join(names)}")
    outcome.data = {"architectures": architectures, "files": names, "kernels": kernels}
    return outcome


def judge(run: Run, formats: Sequence[Format], outcome: Outcome) -> int:
    """Adds the faults in one compiler's output to the outcome, and returns how many of our kernels it held."""
    if run.status != 0:
        outcome.failures.append(run.fault())
        return 0
    outcome.failures += [f"{run.label}: {line}" for line in dict.fromkeys(_WARNING.findall(run.stdout))]
    marks = ["ternary", *(f"9ggml_type{type_id(format)}E" for format in formats)]
    kernels = [kernel for kernel in reported_kernels(run.stdout) if any(mark in kernel.name for mark in marks)]
    outcome.failures += [
        f"{run.label}: {kernel.spilled_bytes} bytes of spills on {kernel.architecture} in {kernel.name}"
        for kernel in kernels
        if kernel.spilled_bytes
    ]
    return len(kernels)


def _architectures(subject: Subject) -> list[str]:
    """The named ones, else this machine's, else nvcc's oldest and the first of each GPU family with a spec."""
    named = re.findall(r"\d+[af]?", subject.settings.get(ARCHITECTURES, "") or " ".join(gpu_architectures()))
    if not named:
        known = Toolkit.find(subject.settings.get("CMAKE_CUDA_COMPILER")).architectures
        families = [arch.compute_capability for arch in subject.selection.archs if arch.compute_capability]
        firsts = {family.min // 10 for family in families}.intersection(known)  # llama.cpp's 860 is nvcc's 86
        named = list(map(str, sorted({known[0], *firsts})))
    return [f"{name}-real" for name in dict.fromkeys(named)]  # PTX alone has no registers to spill
