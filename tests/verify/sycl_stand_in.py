"""Stands in for a SYCL build's programs, and writes the debug log as the backend does. FAULT makes it misbehave."""

import os
import re
import sys

FAULT = os.environ.get("FAULT")
LIBRARY = "oneDNN" if "HAS_ONEDNN" in os.environ and "GGML_SYCL_ENABLE_DNN" not in os.environ else "oneMKL"
arguments = sys.argv[1:]


def cases():
    for type in ("tq1_0", "q4_0"):
        for n in (1, 8, 9, 64):
            yield "MUL_MAT", type, n, f"type_a={type},type_b=f32,m=16,n={n},k=256,bs=[1,1],nr=[1,1],per=[0,1,2,3]"
    yield "MUL_MAT", "tq1_0", 9, "type=tq1_0,m=262144,n=9,k=8448"
    yield "MUL_MAT_ID", "tq1_0", 1, "type=tq1_0,n_mats=4,m=144,n=1,k=768"
    yield "GET_ROWS", "tq1_0", 1, "type=tq1_0,m=7,k=512"
    yield "MUL_MAT_F32_REQUEST", "tq1_0", 16, "type=tq1_0,request=accumulator"


def precision(op, type, n):
    if n <= 8 and FAULT != "no-mat-vec":
        return None
    if type == "q4_0":
        return "fp16" if FAULT in ("all-fp16", "fp16-build") else "fp32"
    op_asks = op == "MUL_MAT_F32_REQUEST" and FAULT != "op-ignored"
    user_asks = os.environ.get("GGML_SYCL_DYNAMIC_PRECISION") == "F32" and FAULT != "user-ignored"
    return "fp32" if op_asks or user_asks or FAULT == "all-fp32" else "fp16"


def backend_ops():
    ops, pattern = (arguments[arguments.index(option) + 1] for option in ("-o", "-p"))
    print(f"  GGML_SYCL_F16: {'yes' if FAULT == 'fp16-build' else 'no'}", file=sys.stderr)
    for op, type, n, parameters in cases():
        if not re.fullmatch(ops.replace(",", "|"), op) or not re.search(pattern, parameters):
            continue
        if f"declines-{op}" == FAULT or (FAULT == "declines-small" and n <= 8):
            print(f"  {op}({parameters}): not supported [SYCL0] ")
            continue
        if (to := precision(op, type, n)) and os.environ.get("GGML_SYCL_DEBUG") == "1":
            tensors = f" dst='out':type=f32\tsrc0='a':type={type};ne=[256, 16]\tsrc1='b':type=f32;ne=[256, 9]"
            print(f"[SYCL][OP] call mul_mat/to_{to}_sycl:{tensors} : converting src0 to {to}", file=sys.stderr)
            if to == "fp16" and type != "q4_0":
                print(f"[SYCL] ternary fp16 GEMM by {LIBRARY}", file=sys.stderr)
        print(f"  {op}({parameters}): {'FAIL' if f'wrong-{LIBRARY}' == FAULT and n == 64 else 'OK'}")
    print("2/2 backends passed")


if "--list-devices" in arguments:
    print("Available devices:\n  SYCL0: Test device (24000 MiB, 24000 MiB free)")
else:
    backend_ops()
