"""test-backend-ops compares the GPU with the CPU, op by op, on both kernel paths."""

from collections import Counter
from functools import partial

from tq1gen.backends.cuda import CUDA
from tq1gen.build.machine import cores
from tq1gen.verify.op_cases import GRAPH_OPS, MATRIX_OPS, OP_GROUPS, Cases, describe, of_types, run_cases
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject, concurrently

YARDSTICK = "q2_0"  # upstream's own ternary type: ours must have as many cases
# Only llama.cpp's own cases count, since a series that covers that type adds its cases for it too.
_YARDSTICK_CASES = rf"type_a={YARDSTICK}\b|type={YARDSTICK},n="


def check(subject: Subject) -> Outcome:
    gpu = subject.gpu()
    sweeps = {
        (format.name, path, group): Cases(f"ops {format.name} {path} {group}", ops, of_types(format.name), env)
        for format in subject.formats
        for path, env in CUDA.paths.items()
        for group, ops in OP_GROUPS.items()
    }
    extras = _extra_cases(of_types(*(format.name for format in subject.formats)))
    yardstick = Cases(f"ops {YARDSTICK} support", MATRIX_OPS, _YARDSTICK_CASES, options=["support"])

    jobs = [*sweeps.values(), *extras.values(), yardstick]
    results = {result.run.label: result for result in concurrently(partial(run_cases, subject), jobs)}
    least = results[yardstick.label].passed.total()
    outcome = Outcome([f"on {gpu.description}"], [failure for r in results.values() for failure in r.failures])
    outcome.data = {"gpu": gpu.description, "yardstick": {YARDSTICK: least}, "passed": {}}

    for name in (format.name for format in subject.formats):
        for path in CUDA.paths:
            passed = sum((results[sweeps[name, path, group].label].passed for group in OP_GROUPS), Counter[str]())
            outcome.findings.append(f"{name}, {path} path: {describe(passed)}")
            outcome.data["passed"].setdefault(name, {})[path] = dict(passed)
            if idle := [op for op in (*MATRIX_OPS, *GRAPH_OPS) if not passed[op]]:
                outcome.failures.append(f"{name}, {path} path: no case of {', '.join(idle)} passed")
            if (count := sum(passed[op] for op in MATRIX_OPS)) < least:
                outcome.failures.append(f"{name}, {path} path: {count} cases passed, but {YARDSTICK} has {least}")
    outcome.findings += [f"{what}: {describe(results[cases.label].passed)}" for what, cases in extras.items()]
    outcome.findings.append(f"{YARDSTICK} has {least} cases of {', '.join(MATRIX_OPS)}")
    return outcome


def check_other_types(subject: Subject) -> Outcome:
    subject.gpu()
    others = f"^(?!.*{of_types(*(format.name for format in subject.formats))})"
    workers = ["-j", str(max(1, cores() // 4))]
    jobs = [Cases(f"other-ops {op}", [op], others, options=workers) for op in MATRIX_OPS]
    results = concurrently(partial(run_cases, subject), jobs)
    passed = sum((result.passed for result in results), Counter[str]())
    return Outcome([describe(passed)], [f for result in results for f in result.failures], {"passed": dict(passed)})


def _extra_cases(types: str) -> dict[str, Cases]:
    """What a case cannot ask for by itself."""
    extras = {
        f"cuBLAS in {compute_type}": Cases(
            f"ops cublas {compute_type}",
            ["MUL_MAT"],
            f"{types}.*usage=compute",
            {"GGML_CUDA_CUBLAS_COMPUTE_TYPE": compute_type},
        )
        for compute_type in ("bf16", "f16")  # the sweeps use f32
    }
    # A kernel whose blocks wait for each other can hang when another stream holds some of the SMs.
    extras["four streams at once"] = Cases("ops streams", ["MUL_MAT_CHAIN"], types, options=["-j", "4"])
    return extras
