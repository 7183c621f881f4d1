"""In each format, the test models keep the perplexity that the shipped files have on the CPU, and write English."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tq1gen.build.machine import cores
from tq1gen.resources import MODELS
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.model_files import ModelFile, model_files
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject, concurrently

TOLERANCE = 0.003
BATCHES = (1, 8, 512)
CONTEXT = 512
CHUNKS = 16  # with fewer, the noise of rounding comes near the tolerance
TEXT = MODELS / "held-out.txt"
PROMPT = "It is a truth"

# llama-perplexity exits without flushing its log, so a busy machine can lose the verdict. Only then is it run again.
_ATTEMPTS = 5
_VERDICT = re.compile(r"Final estimate|Unexpected negative standard deviation")
_PERPLEXITY = re.compile(r"Final estimate: PPL = (\d+\.\d+)")
_FILE_SIZE = re.compile(r"file size\s*=\s*([\d.]+) MiB")
_GPU_BUFFER = re.compile(r"\b[A-Z]+\d+ model buffer size\s*=\s*([\d.]+) MiB")


_Runs = dict[tuple[Path, str, str], LoggedRun]  # by model, path and what was run


class _Job(NamedTuple):
    model: Path
    path: str
    what: str
    command: list[str]
    env: Mapping[str, str]


def check(subject: Subject, batches: Sequence[int] = BATCHES, options: Sequence[str] = ()) -> Outcome:
    """The options are for each program that loads a model and whose result is judged."""
    offload = ["-dev", subject.gpu().name, "-ngl", "99", "-t", "1"]
    outcome = Outcome()
    with model_files(subject, outcome) as models:
        runs = _run_all(subject, models, offload, batches, options)

    originals = {model.original: runs[model.original, "cpu", "reference"] for model in models}
    references = {original: _perplexity(run, outcome) for original, run in originals.items()}
    for model in models:
        _judge(model, subject.backend.paths, batches, runs, references[model.original], outcome)
    return outcome


def perplexity_command(model: Path) -> list[str]:
    return ["llama-perplexity", *_load_options(model), "-f", str(TEXT), "--chunks", str(CHUNKS)]


def run_to_verdict(subject: Subject, label: str, command: list[str], env: Mapping[str, str]) -> LoggedRun:
    for _ in range(_ATTEMPTS):
        result = subject.run(label, *command, env=env)
        if command[0] != "llama-perplexity" or result.status != 0 or _VERDICT.search(result.stderr + result.stdout):
            break
    return result


def _load_options(model: Path) -> list[str]:
    # The log's level 4 says where the weights are. The fitting pass would load the model twice.
    return ["-m", str(model), "-c", str(CONTEXT), "-fit", "off", "-lv", "4"]


def _run_all(
    subject: Subject, models: list[ModelFile], offload: list[str], batches: Sequence[int], options: Sequence[str]
) -> _Runs:
    on_gpu = [model.path for model in models]
    jobs = []
    for model in dict.fromkeys([*(model.original for model in models), *on_gpu]):
        load, perplexity = [*_load_options(model), *options], [*perplexity_command(model), *options]
        commands = {
            **{f"batch {batch}": [*perplexity, "-b", str(batch), "-ub", str(batch)] for batch in batches},
            "text": ["llama-completion", *load, "-p", PROMPT, "-n", "48", "--temp", "0", "-no-cnv"],
            "bench": ["llama-bench", "-m", str(model), "-p", "8", "-n", "4", "-r", "2", "-o", "json"],
        }
        on_cpu = [*perplexity, "-b", str(CONTEXT), "-dev", "none", "-t", str(max(1, cores() // 4))]
        jobs.append(_Job(model, "cpu", "reference", on_cpu, subject.backend.no_gpu))
        for path, env in subject.backend.paths.items() if model in on_gpu else ():
            jobs += [_Job(model, path, what, [*command, *offload], env) for what, command in commands.items()]

    def run(job: _Job) -> LoggedRun:
        return run_to_verdict(subject, f"model {job.model.stem} {job.path} {job.what}", job.command, job.env)

    # Processes take turns on a GPU, and a turn for every token takes several times as long as the token.
    alone = [job for job in jobs if job.what == "batch 1"]
    together = sorted((job for job in jobs if job not in alone), key=lambda job: job.what != "reference")
    runs = [*concurrently(run, together), *map(run, alone)]
    return {(job.model, job.path, job.what): result for job, result in zip([*together, *alone], runs, strict=True)}


def _judge(
    model: ModelFile,
    paths: Iterable[str],
    batches: Sequence[int],
    runs: _Runs,
    reference: float | None,
    outcome: Outcome,
) -> None:
    on_cpu = reference
    if model.path != model.original:
        run = runs[model.path, "cpu", "reference"]
        on_cpu = kept_perplexity(run, reference, outcome)
        if on_cpu and not re.search(rf"- type +{model.format.name}: +\d+ tensors", run.stderr + run.stdout):
            outcome.failures.append(f"{run.label}: llama-quantize wrote no {model.format.name} tensor ({run.log.name})")
    outcome.findings.append(f"{model.name}: perplexity {_beside(on_cpu, reference)} on the CPU")
    outcome.data[model.name] = {"cpu": on_cpu}
    for path in paths:
        measured = {
            batch: _gpu_perplexity(runs[model.path, path, f"batch {batch}"], reference, outcome) for batch in batches
        }
        text = _english_text(runs[model.path, path, "text"], outcome)
        _check_bench(runs[model.path, path, "bench"], outcome)
        figures = [f"{_beside(value, reference)} at batch {batch}" for batch, value in measured.items()]
        outcome.findings.append(f"  {path} path: {', '.join(figures)}\n    {json.dumps(text, ensure_ascii=False)}")
        outcome.data[model.name][path] = {"perplexity": measured, "text": text}


def is_english(text: str) -> bool:
    """Wrong weights give fragments of words, or one word over and over."""
    words = re.findall(r"[a-z]+", text.lower())
    vocabulary = set(re.findall(r"[a-z]+", TEXT.read_text(encoding="utf-8").lower()))
    return len(set(words)) >= 8 and sum(word in vocabulary for word in words) >= 0.8 * len(words)


def _perplexity(run: LoggedRun, outcome: Outcome) -> float | None:
    estimate = _PERPLEXITY.search(run.stderr + run.stdout)
    if run.status != 0 or estimate is None:
        outcome.failures.append(run.fault("printed no finite perplexity" if run.status == 0 else None))
        return None
    return float(estimate[1])


def kept_perplexity(
    run: LoggedRun, reference: float | None, outcome: Outcome, what: str = "the shipped file on the CPU"
) -> float | None:
    value = _perplexity(run, outcome)
    if value and reference and abs(value / reference - 1) > TOLERANCE:
        outcome.failures.append(f"{run.label}: {_beside(value, reference)} is not within {TOLERANCE:.1%} of {what}")
    return value


def _gpu_perplexity(run: LoggedRun, reference: float | None, outcome: Outcome) -> float | None:
    value = kept_perplexity(run, reference, outcome)
    if value is not None:
        _check_offloaded(run, outcome)
    return value


def _beside(value: float | None, reference: float | None) -> str:
    return f"{value:.4f} ({value / reference - 1:+.2%})" if value and reference else str(value)


def _english_text(run: LoggedRun, outcome: Outcome) -> str:
    text = " ".join(run.stdout.split())
    if run.status != 0:
        outcome.failures.append(run.fault())
    else:
        _check_offloaded(run, outcome)
        if not is_english(text.removeprefix(PROMPT)):
            outcome.failures.append(f"{run.label}: the text is not English ({run.log.name})")
    return text


def _check_offloaded(run: LoggedRun, outcome: Outcome) -> None:
    """llama.cpp says that it "offloaded" a layer even when the layer's matrices stay on the CPU; the sizes tell.

    The embedding of these models is also their output matrix, so every byte of them belongs on the GPU.
    """
    log = run.stderr + run.stdout
    size = _FILE_SIZE.search(log)
    on_gpu = sum(map(float, _GPU_BUFFER.findall(log)))
    if size is None:
        outcome.failures.append(f"{run.label}: the log does not give the model's size ({run.log.name})")
    elif on_gpu < float(size[1]) - 0.02:
        outcome.failures.append(f"{run.label}: only {on_gpu} of {size[1]} MiB of weights are on the GPU")


def _check_bench(run: LoggedRun, outcome: Outcome) -> None:
    if run.status != 0:
        outcome.failures.append(run.fault())
    elif len(re.findall(r'"avg_ts": *[\d.]*[1-9]', run.stdout)) != 2:
        outcome.failures.append(run.fault("did not time both the prompt and the generation"))
