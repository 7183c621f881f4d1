"""Stands in for llama-bench and for ncu around it. LAUNCHES holds the kernels of each path, as JSON."""

import json
import os
import sys

FAULT = os.environ["FAULT"]

if "--list-devices" in sys.argv:
    sys.exit(print("CUDA0: Test GPU (81079 MiB, 80552 MiB free)"))
if "--csv" in sys.argv and FAULT.startswith("denied"):
    sys.exit(print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access Performance Counters"))

print(f"  Device 0: Test GPU, compute capability {os.environ['CAPABILITY']}, VMM: no", file=sys.stderr)
if FAULT == "no-rotation" and "bonsai" in sys.argv[sys.argv.index("-m") + 1]:
    sys.exit("error loading model: the weights are rotated, and this llama.cpp does not implement the rotation")
if FAULT == "crash":
    sys.exit("CUDA error: an illegal memory access was encountered")
print("ggml_ternary: CUDA0 takes the", "portable" if FAULT == "denied-slow" else "tensor-core", "path", file=sys.stderr)

path = "portable" if "GGML_CUDA_TERNARY_PORTABLE" in os.environ else "default"
phase = "generation" if sys.argv[sys.argv.index("-p") + 1] == "0" else "prompts"
print('==PROF== Disconnected from process 7\n"ID","Process ID","Kernel Name","Metric Name","Metric Value"')
for index, kernel in enumerate(json.loads(os.environ["LAUNCHES"])[path][phase]):
    print(
        f'"{index}","7","void ggml_ternary::<unnamed>::{kernel}<34, &f<1>>(const char *)","gpu__time_duration.sum","3"'
    )
