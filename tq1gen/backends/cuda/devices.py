"""Split over two devices, the test models keep the perplexity that they have on one. One GPU plays both."""

import re

from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.model import kept_perplexity, perplexity_command, run_to_verdict
from tq1gen.verify.model_files import ModelFile, model_files
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject, concurrently

_ONE_DEVICE = "none"
_SPLIT_MODES = ("layer", "row", "tensor")
_BATCHES = (8, 512)  # one for the decode kernel and one for prefill
# How llama.cpp refuses a mode whatever the weights' type is.
_NO_SUCH_MODE = re.compile(r"does not support split buffers|LLAMA_SPLIT_MODE_TENSOR not implemented")


def check(subject: Subject) -> Outcome:
    subject.gpu()
    outcome = Outcome()

    def run(job: tuple[ModelFile, int, str]) -> LoggedRun:
        model, batch, mode = job
        options = ["-b", str(batch), "-ub", str(batch), "-ngl", "99", "-t", "1", "-sm", mode]
        label = f"devices {model.name} batch {batch} {mode}"
        return run_to_verdict(subject, label, [*perplexity_command(model.path), *options], {"GGML_CUDA_DEVICES": "2"})

    with model_files(subject, outcome) as models:
        jobs = [(model, batch, mode) for model in models for batch in _BATCHES for mode in (_ONE_DEVICE, *_SPLIT_MODES)]
        runs = dict(zip(jobs, concurrently(run, jobs), strict=True))

    for model in models:
        for batch in _BATCHES:
            on_one = kept_perplexity(runs[model, batch, _ONE_DEVICE], None, outcome)
            figures = [f"{mode} {_judge(runs[model, batch, mode], on_one, outcome)}" for mode in _SPLIT_MODES]
            outcome.findings.append(f"{model.name}, batch {batch}: one device {on_one}; split by {', '.join(figures)}")
    if not any(run.status == 0 and "CUDA1 model buffer" in run.stderr + run.stdout for run in runs.values()):
        outcome.failures.append("no run put weights on a second device")
    return outcome


def _judge(run: LoggedRun, on_one: float | None, outcome: Outcome) -> str:
    if _NO_SUCH_MODE.search(run.stderr + run.stdout):
        return "not run (this llama.cpp lacks it)"
    return str(kept_perplexity(run, on_one, outcome, "one device's"))
