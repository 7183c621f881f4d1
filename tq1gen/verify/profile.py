"""The kernels that really run during a prefill, as Nsight Compute sees them."""

import csv
import re
from collections import Counter

from tq1gen.build.backend import PORTABLE_VARIABLE
from tq1gen.build.folder import PATHS
from tq1gen.build.machine import require_tool
from tq1gen.verify.logs import Run
from tq1gen.verify.model import CONTEXT
from tq1gen.verify.model_files import ModelFile, model_files
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject, concurrently

# The models have no other quantized type. Their F16 output matrix converts activations only, with another kernel.
_CONVERSION = re.compile(r"\bdequantize_block\w*")
_MATRIX_KERNEL = re.compile(r"^(?:void )?(?:\S*::)?(ternary_\w+|mul_mat_(?:vec_)?q\w*)")
_BATCH_KERNEL = re.compile(r"ternary_prefill\w*|mul_mat_q")
_TENSOR_CORE_KERNEL = re.compile(r"ternary_(decode|prefill)\w*")


def check(subject: Subject) -> Outcome:
    gpu = subject.gpu()
    ncu = require_tool("ncu", "Install Nsight Compute, which comes with the CUDA toolkit.")
    # One metric needs one pass, so no kernel is replayed; and the GPU's clocks are left as they are.
    under = [str(ncu), "--clock-control", "none", "--cache-control", "none"]
    under += ["--metrics", "gpu__time_duration.sum", "--csv"]

    def profile(job: tuple[ModelFile, str]) -> Run:
        model, path = job
        prefill = ["-p", str(CONTEXT), "-n", "0", "-r", "1", "--no-warmup", "-t", "1"]
        offload = ["-dev", gpu.backend, "-ngl", "99"]
        label = f"profile {model.name} {path}"
        return subject.run(label, "llama-bench", "-m", model.path, *prefill, *offload, env=PATHS[path], under=under)

    outcome = Outcome()
    with model_files(subject, outcome) as models:
        jobs = [(model, path) for model in models for path in PATHS]
        runs = concurrently(profile, jobs)
    for (model, path), run in zip(jobs, runs, strict=True):
        launches = judge(run, path, outcome)
        listed = ", ".join(f"{kernel} x{count}" for kernel, count in launches.most_common())
        outcome.findings.append(f"{model.name}, {path} path: {listed or 'no matrix kernel'}")
        outcome.data.setdefault(model.name, {})[path] = dict(launches)
    return outcome


def judge(run: Run, path: str, outcome: Outcome) -> Counter[str]:
    """Adds the faults of one profile to the outcome, and returns the launches of each matrix kernel."""
    table = csv.DictReader(line for line in run.stdout.splitlines() if line.startswith('"'))
    kernels = list({row.get("ID"): row.get("Kernel Name") or "" for row in table}.values())
    refusal = re.search(r"==ERROR== (.*(?:ERR_NVGPU|initialize the profiler|not supported).*)", run.stdout + run.stderr)
    if refusal and not kernels:
        raise NotRun(f"ncu cannot profile on this machine: {refusal[1]}")

    launches = Counter(match[1] for match in map(_MATRIX_KERNEL.search, kernels) if match)
    if run.status != 0:
        outcome.failures.append(run.fault())
    elif not any(map(_BATCH_KERNEL.fullmatch, launches)):
        outcome.failures.append(f"{run.label}: none of {len(kernels)} launches is a ternary matrix kernel for batches")
    if conversions := [kernel for kernel in kernels if _CONVERSION.search(kernel)]:
        outcome.failures.append(f"{run.label}: {len(conversions)} weight conversions, such as {conversions[0][:160]}")
    if PORTABLE_VARIABLE in PATHS[path] and any(map(_TENSOR_CORE_KERNEL.fullmatch, launches)):
        outcome.failures.append(f"{run.label}: {PORTABLE_VARIABLE} did not switch the tensor-core kernels off")
    return launches
