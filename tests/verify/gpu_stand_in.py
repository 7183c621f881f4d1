"""Stands in for each program that needs a GPU, by the name that it is called with. FAULT makes one misbehave.

The output follows that of the real programs.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

FAULT = os.environ.get("FAULT")
PORTABLE = "GGML_CUDA_TERNARY_PORTABLE" in os.environ
HAS_GPU = FAULT != "no-gpu" and os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
OPS = ["MUL_MAT", "MUL_MAT_ID", "GET_ROWS", "MUL_MAT_ADD", "MUL_MAT_GLU", "MUL_MAT_CHAIN", "MUL_MAT_ATTENTION"]

arguments = sys.argv[1:]


def option(name):
    return arguments[arguments.index(name) + 1]


def backend_ops():
    yardstick_cases = 9 if FAULT == "few-cases" else 1
    cases = [(op, f"type={type},m=272,n=1,k=4352,usage=compute") for op in OPS for type in ("tq1_0", "q4_0")]
    cases += [(op, "type=tq1_0,m=129,n=5,k=768,same_experts=0") for op in OPS]
    cases += [("MUL_MAT", f"type_a=q2_0,m={m}") for m in range(yardstick_cases)]
    for op, parameters in cases:
        if op not in option("-o").split(",") or not re.search(option("-p"), parameters):
            continue
        found, verdict = "", "\033[1;32mOK\033[0m"
        if "support" in arguments:
            verdict = "\033[1;32mSUPPORTED\033[0m"
        elif FAULT == "all-skipped" or (FAULT == "experts-skipped" and op == "MUL_MAT_ID"):
            verdict = "not supported [CUDA0] "
        elif FAULT == "wrong-portable" and PORTABLE and op == "MUL_MAT_ID":
            found, verdict = "[MUL_MAT_ID] ERR = 0.731 > 0.0005 ", "\033[1;31mFAIL\033[0m"
        elif FAULT == "crash" and op == "GET_ROWS":
            sys.exit("CUDA error: an illegal memory access was encountered")
        elif FAULT == "hang" and op == "GET_ROWS":
            signal.pause()
        print(f"{found}  {op}({parameters}): {verdict}", flush=True)
    print("2/2 backends passed")


def quantize():
    *_, original, written, type, _ = arguments
    if FAULT == "unknown-type" or not Path(original).is_file():
        sys.exit(f"main: error: invalid ftype '{type}'")
    Path(written).write_text("q4_0" if FAULT == "other-type" else type)


def load_model():
    model = Path(option("-m"))
    type = "tq1_0" if model.stem.endswith("-tq1_0") else model.read_text()
    print(f"0.00.020.101 I llama_model_loader: - type {type:>4}:   35 tensors", file=sys.stderr)
    print("0.00.031.207 I print_info: file size   = 4.79 MiB (2.74 BPW) ", file=sys.stderr)
    print("0.00.052.114 I load_tensors: offloaded 6/6 layers to GPU", file=sys.stderr)
    if HAS_GPU:
        size = 2.02 if FAULT == "fallback" else 4.79
        print(f"0.00.052.119 I load_tensors:        CUDA0 model buffer size = {size:8.2f} MiB", file=sys.stderr)


def perplexity():
    load_model()
    value = 28.55 if not HAS_GPU else 28.65 if FAULT == "drift" and option("-b") == "8" else 28.60
    if FAULT == "lossy" and "tq1_0" not in option("-m"):
        value += 0.1
    first_attempt = Path(f"{Path(option('-m')).stem}.lost")
    if FAULT == "nan" and HAS_GPU:
        print("0.01.904.552 E Unexpected negative standard deviation of log(prob)", file=sys.stderr)
    elif FAULT == "lost-output" and not HAS_GPU and not first_attempt.exists():
        first_attempt.touch()
    else:
        print(f"0.01.904.552 I Final estimate: PPL = {value:.4f} +/- 1.10413", file=sys.stderr)


def completion():
    load_model()
    texts = {"noise": "ingth quo ableness ous ttle ight ance ment ered ully", "loop": "the " * 40}
    print(" It is a truth " + texts.get(FAULT, "of great importance, and I am sure that she will be very happy"))


def bench():
    if "--list-devices" in arguments:
        print("Available devices:\n  " + ("CUDA0: Test GPU (81079 MiB, 80552 MiB free)" if HAS_GPU else "(none)"))
    elif FAULT == "bench-crash":
        os.kill(os.getpid(), signal.SIGTERM)
    elif "json" in arguments:
        print('[\n  {\n    "avg_ts": 8123.500000\n  },\n  {\n    "avg_ts": 2010.250000\n  }\n]')


def run_wrapped():
    start = next(index for index, argument in enumerate(arguments) if "/bin/" in argument)
    return subprocess.run(arguments[start:]).returncode


def sanitizer():
    print("========= COMPUTE-SANITIZER", flush=True)
    status = run_wrapped()
    errors = int(option("--tool") == FAULT)
    if errors:
        print("========= Invalid __global__ read of size 2 bytes\n=========     at ternary_decode+0x1a0")
    if option("--tool") == "racecheck":
        print(f"========= RACECHECK SUMMARY: {errors} hazards displayed ({errors} errors, 0 warnings)")
    else:
        print(f"========= ERROR SUMMARY: {errors} errors")
    return status


PROGRAMS = {
    "test-backend-ops": backend_ops,
    "llama-perplexity": perplexity,
    "llama-completion": completion,
    "llama-bench": bench,
    "llama-quantize": quantize,
    "compute-sanitizer": sanitizer,
}
sys.exit(PROGRAMS[Path(sys.argv[0]).name]())
