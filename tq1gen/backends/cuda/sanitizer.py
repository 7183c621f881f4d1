"""The op cases under compute-sanitizer, on both kernel paths."""

import re
from collections import Counter
from functools import partial

from tq1gen.backends.cuda import CUDA
from tq1gen.build.machine import require_tool
from tq1gen.verify.op_cases import OP_GROUPS, Cases, describe, of_types, run_cases
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject, concurrently

# racecheck is hundreds of times slower than a plain run. These small cases still reach each kernel, rows of several
# stages, reused stages, ragged, split and staged tiles, staged residuals, split sums and each fusion.
_RACECHECK_CASES = (
    "m=272,n=(1|7),k=(4352|12288),",
    "m=(20000|19997),n=[0-9],k=(256|4352),",
    "m=250,n=(9|33|129),k=6912,",
    "glu=SWIGLU,m=131,n=(1|4|64),k=768,bias=1,channels=1,",
    "count=3,m=523,n=(1|4|64),k=6912,norm=1,",
    "m=129,n=(1|5|17),k=768,same_experts",
    "m=1000,n=200,k=512,",
    "m=9004,n=70,k=512,",
    "chain=(shared|one)_expert,n=1,k=768",
    "source=(grouped|shared_norm),hadamard=512,m=144,n=(1|3|70),",
    "n_mats=6,n_used=2,n=3,k=2304,",
    "size=80,heads=9,",
    "key_heads=1,heads=[29],n=(3|45|130),",
    "size=128,heads=(4|14),kv_heads=2,n=1,cells=(256|1024),used=(47|1000),",
)
_SUMMARY = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: (\d+) (?:error|hazard).*$", re.MULTILINE)
_REPORT = re.compile(r"^=========\s+(\S.*)$", re.MULTILINE)


def check(subject: Subject, tool: str) -> Outcome:
    subject.gpu()
    sanitizer = require_tool("compute-sanitizer", "It comes with the CUDA toolkit.")
    # llama.cpp and cuBLAS expect some API calls to fail, and handle that.
    under = [str(sanitizer), "--tool", tool, "--report-api-errors", "no", "--print-limit", "20"]
    narrowing = f".*({'|'.join(_RACECHECK_CASES)})" if tool == "racecheck" else ""
    jobs = [(path, format.name, group) for path in CUDA.paths for format in subject.formats for group in OP_GROUPS]
    cases = [
        Cases(f"{tool} {name} {path} {group}", OP_GROUPS[group], of_types(name) + narrowing, CUDA.paths[path])
        for path, name, group in jobs
    ]

    outcome = Outcome()
    passed = {path: Counter[str]() for path in CUDA.paths}
    for (path, _, _), result in zip(jobs, concurrently(partial(run_cases, subject, under=under), cases), strict=True):
        run = result.run
        output = f"{run.stdout}\n{run.stderr}"
        if "Device not supported" in output:
            raise NotRun(f"compute-sanitizer does not support this GPU or virtual machine ({run.log.name})")
        summary = _SUMMARY.search(output)
        if summary is None and not result.failures:
            outcome.failures.append(run.fault("compute-sanitizer printed no summary"))
        elif summary and int(summary[1]):
            reports = [line[:240] for line in _REPORT.findall(output) if line != "COMPUTE-SANITIZER"]
            outcome.failures.append(
                "\n".join([f"{run.label}: {summary[0].strip('= ')} ({run.log.name})", *reports[:5]])
            )
        outcome.failures += result.failures
        passed[path] += result.passed
    outcome.findings = [f"{path} path: {describe(counts)}" for path, counts in passed.items()]
    outcome.data = {"passed": {path: dict(counts) for path, counts in passed.items()}}
    return outcome
