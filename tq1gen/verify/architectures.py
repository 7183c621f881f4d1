"""A small model of every architecture that llama.cpp can test gives the CPU's logits, with matrices in our formats.

The CPU and the GPU round activations differently, and some random models magnify that. Where the difference is not
plainly small, a Q8_0 copy of the same weights, which runs none of the series' code, shows how much rounding explains.
"""

import math
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tq1gen.build.logits_program import LOGITS_PROGRAM, build_logits_program
from tq1gen.build.machine import cores
from tq1gen.verify.configurations import Configuration, chosen_configurations
from tq1gen.verify.logits import LONG_CACHE, SCENARIOS, Recording, distance, is_usable, record_on_cpu, record_on_gpu
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.published import what_the_tree_lacks
from tq1gen.verify.subject import GPU_PROCESSES, Subject, concurrently

# Limits on the NMSE of the logits. Known faults gave 0.09 and more.
ROUNDING = 2e-3  # needs no explanation
MAX_ROUNDING = 0.04  # has none
MAX_RATIO_TO_Q8_0 = 8  # Q8_0 has a scale for each 32 activations, and our formats as few as one for 256

_LEAST_JUDGED = 0.9  # of the configurations
_FILLER_CELLS = 32768  # enough for attention to split the cache over the whole GPU


@dataclass
class _Trial:
    configuration: Configuration
    cpu: Recording | None = None
    obstacle: str = ""  # why there is no reference
    errors: dict[str, float] = field(default_factory=dict)  # by scenario
    q8_0_errors: dict[str, float] = field(default_factory=dict)
    crashes: dict[str, str] = field(default_factory=dict)  # on the GPU, by scenario
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what could not be judged

    @property
    def verdict(self) -> str:
        return "wrong" if self.faults else "not judged" if self.obstacle or self.doubts else "right"

    @property
    def is_lacking(self) -> bool:
        """An older tree cannot load every published layout."""
        return self.configuration.origin == "published" and what_the_tree_lacks(self.obstacle) is not None

    @property
    def is_excused(self) -> bool:
        """Upstream's list has a few models that its own test skips, such as drafts that need another model."""
        return self.configuration.origin == "upstream" or self.is_lacking


def check(subject: Subject) -> Outcome:
    gpu = subject.gpu()
    if subject.checkout:
        build_logits_program(subject.checkout, subject.build())
    elif not (subject.build().bin / LOGITS_PROGRAM).is_file():
        raise NotRun(f"this build has no {LOGITS_PROGRAM}. Run `tq1gen build` on its checkout again")

    trials = [_Trial(configuration) for configuration in chosen_configurations(subject)]
    workers = max(1, min(cores(), len(trials)))
    comparer = _Comparer(subject, cores() // workers)
    concurrently(comparer.try_all, [trials[first::workers] for first in range(workers)], workers)
    return _summarize(trials, gpu.description)


class _Comparer:
    """Takes groups of trials, from several threads."""

    def __init__(self, subject: Subject, threads: int) -> None:
        self._subject = subject
        self._threads = threads
        self._gpu_turns = threading.Semaphore(GPU_PROCESSES)

    def try_all(self, trials: Sequence[_Trial]) -> None:
        with tempfile.TemporaryDirectory(prefix="tq1gen-architectures-") as name:
            folder = Path(name)
            references = [(trial, cpu) for trial in trials if (cpu := self._reference(trial, folder))]
            for (trial, cpu), gpu in zip(references, self._on_gpu([cpu for _, cpu in references]), strict=True):
                trial.errors = {scenario: distance(cpu, gpu, scenario) for scenario in gpu.ended}
                trial.crashes = gpu.faults
                if gpu.facts and (gpu.facts["on_host"] or not gpu.facts["on_device"]):
                    trial.faults.append(f"{gpu.facts['on_host']} matrices stayed on the CPU")

            suspects = [(trial, cpu) for trial, cpu in references if _suspicious(trial)]
            copies = [self._q8_0_reference(trial, cpu) for trial, cpu in suspects]
            for (trial, original), cpu, gpu in zip(suspects, copies, self._on_gpu(copies), strict=True):
                # Both devices may round Q8_0's activations alike, so the copy is also held against the original.
                trial.q8_0_errors = {s: max(distance(cpu, gpu, s), distance(cpu, original, s)) for s in gpu.ended}
                _judge(trial, gpu)

    def _reference(self, trial: _Trial, folder: Path) -> Recording | None:
        configuration = trial.configuration
        scenarios = [*SCENARIOS, *[LONG_CACHE] * configuration.has_long_cache]
        for source in configuration.sources:
            model = source(folder)
            if isinstance(model, str):
                trial.obstacle = model.splitlines()[-1]
                continue
            cpu = Recording(model, folder / f"{configuration.name}-cpu", scenarios)
            record_on_cpu(self._subject, cpu, self._threads)
            if SCENARIOS[0] not in _usable(cpu):
                trial.obstacle = next(iter(cpu.faults.values()), "its logits on the CPU are not finite")
            elif not cpu.facts["on_host"]:
                trial.obstacle = "it has no quantized matrix"
            else:
                trial.cpu, trial.obstacle = cpu, ""
                break
        return trial.cpu

    def _q8_0_reference(self, trial: _Trial, original: Recording) -> Recording:
        prefix = original.prefix.with_name(f"{trial.configuration.name}-q8_0-cpu")
        copy = Recording(prefix.with_name(f"{prefix.name}.gguf"), prefix, _suspicious(trial))
        types = ",".join(format.name for format in self._subject.formats)
        arguments = ["copy", str(original.model), str(copy.model), types]
        label = f"architectures {trial.configuration.name} copy"
        if self._subject.run(label, LOGITS_PROGRAM, *arguments, env=self._subject.backend.no_gpu).status == 0:
            record_on_cpu(self._subject, copy, self._threads)
        return copy

    def _on_gpu(self, references: Sequence[Recording]) -> list[Recording]:
        recordings = [
            Recording(cpu.model, cpu.prefix.with_name(cpu.prefix.name.removesuffix("cpu") + "gpu"), _usable(cpu))
            for cpu in references
        ]
        with self._gpu_turns:
            record_on_gpu(self._subject, recordings, _FILLER_CELLS)
        return recordings


def _usable(reference: Recording) -> list[str]:
    return [scenario for scenario in reference.recorded if is_usable(reference, scenario)]


def _suspicious(trial: _Trial) -> list[str]:
    return [*trial.crashes, *(scenario for scenario, error in trial.errors.items() if error > ROUNDING)]


def _judge(trial: _Trial, copy_on_gpu: Recording) -> None:
    for scenario in _suspicious(trial):
        error, yardstick = trial.errors.get(scenario, math.inf), trial.q8_0_errors.get(scenario)
        if scenario in trial.crashes and scenario in copy_on_gpu.faults:
            trial.doubts.append(f"{scenario}: its Q8_0 copy fails too: {trial.crashes[scenario].splitlines()[0]}")
        elif scenario in trial.crashes:
            trial.faults.append(f"{scenario}: {trial.crashes[scenario]}")
        elif yardstick is None:
            trial.faults.append(f"{scenario}: NMSE {error:.2g}, and its Q8_0 copy did not run")
        elif error > MAX_RATIO_TO_Q8_0 * yardstick:
            trial.faults.append(f"{scenario}: NMSE {error:.2g}, where its Q8_0 copy has {yardstick:.2g}")
        elif error > MAX_ROUNDING:
            trial.doubts.append(f"{scenario}: NMSE {error:.2g}, but its Q8_0 copy has {yardstick:.2g}")


def _summarize(trials: Sequence[_Trial], gpu: str) -> Outcome:
    right = [trial for trial in trials if trial.verdict == "right"]
    wrong = [trial for trial in trials if trial.verdict == "wrong"]
    architectures = {trial.configuration.architecture for trial in right}
    counts = {name: sum(name in trial.errors for trial in right) for name in (*SCENARIOS, LONG_CACHE)}
    outcome = Outcome(
        [
            f"on {gpu}: {len(right)} configurations of {len(architectures)} architectures are right, "
            f"{len(wrong)} wrong and {len(trials) - len(right) - len(wrong)} not judged",
            "the right ones, by scenario: " + ", ".join(f"{name} {count}" for name, count in counts.items()),
        ],
        [f"{trial.configuration.name}: {'; '.join(trial.faults)}" for trial in wrong],
    )
    for trial in trials:
        name = trial.configuration.name
        if trial.verdict == "not judged":
            lines = outcome.findings if trial.is_excused else outcome.failures
            lines.append(f"{name} was not judged: {trial.obstacle or '; '.join(trial.doubts)}")
        elif trial.verdict == "right" and trial.configuration.origin != "upstream":
            outcome.findings.append(f"{name}: NMSE " + ", ".join(f"{s} {e:.1e}" for s, e in trial.errors.items()))
        if trial.cpu and trial.cpu.faults:
            outcome.findings.append(f"{name}: llama.cpp's CPU backend cannot run {', '.join(trial.cpu.faults)}")
        outcome.data[name] = {"verdict": trial.verdict, "nmse": _json(trial.errors), "q8_0": _json(trial.q8_0_errors)}
    possible = sum(not trial.is_lacking for trial in trials)
    if not possible:
        outcome.reason_not_run = "this llama.cpp can load none of these models"
    elif len(right) + len(wrong) < _LEAST_JUDGED * possible:
        outcome.failures.append(f"only {len(right) + len(wrong)} of {possible} configurations could be judged")
    return outcome


def _json(errors: dict[str, float]) -> dict[str, float | None]:
    return {scenario: float(f"{error:.3g}") if math.isfinite(error) else None for scenario, error in errors.items()}
