"""test-backend-ops compares the SYCL device with the CPU backend, through each GEMM library that runs here."""

from tq1gen.backends.sycl.route import uses_onednn
from tq1gen.verify.op_cases import MATRIX_OPS, Cases, describe, of_types, run_cases
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject

# The largest cases are there for the CUDA kernels' tiles and offsets, and would take a CPU device hours.
_NOT_HUGE = r"^(?!.*\b(m=\d{5}|n=\d{4}))"
_OPS = (*MATRIX_OPS, "MUL_MAT_GLU", "MUL_MAT_F32_REQUEST")  # the other graph cases are for the CUDA fusions


def check(subject: Subject) -> Outcome:
    device = subject.gpu()
    outcome = Outcome([f"on {device.description}"], data={"gpu": device.description, "passed": {}})
    paths: dict[str, dict[str, str]] = {"oneDNN": {}} if uses_onednn(subject) else {}
    paths["oneMKL"] = {"GGML_SYCL_ENABLE_DNN": "0"}
    for format in subject.formats:
        for path, env in paths.items():
            cases = Cases(f"ops {format.name} {path}", _OPS, f"{_NOT_HUGE}.*{of_types(format.name)}", env)
            results = run_cases(subject, cases)
            passed = results.passed
            outcome.findings.append(f"{format.name}, {path} path: {describe(passed)}")
            outcome.data["passed"].setdefault(format.name, {})[path] = dict(passed)
            outcome.failures += results.failures
            if idle := [op for op in MATRIX_OPS if not passed[op]]:
                outcome.failures.append(f"{format.name}, {path} path: no case of {', '.join(idle)} passed")
    return outcome
