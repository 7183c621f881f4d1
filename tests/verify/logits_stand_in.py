"""Stands in for tq1gen-logits. FAULT makes the architecture `odd` misbehave, and ARCHITECTURES lists the others."""

import array
import os
import random
import sys
from pathlib import Path

FAULT = os.environ.get("FAULT", "")
command, *arguments = sys.argv[1:]


def noise(model, scenario, on_gpu):
    """The NMSE that a record has against exact logits."""
    is_copy = "copy" in model
    if "odd" not in model or not on_gpu:
        return 0
    return {
        "tokens": scenario == "tokens" and not is_copy,
        "long": scenario == "long" and not is_copy,
        "sensitive": 0.005 if is_copy else 0.02,
        "chaotic": 0.5,
        "nan": float("nan") if not is_copy else 0,
    }.get(FAULT, 1e-4)


def record(path, scenarios, prefix, on_gpu):
    model = Path(path).read_text()
    is_odd = "odd" in model
    print("model", prefix)
    if is_odd and FAULT == "unloadable":
        sys.exit("error: unknown model architecture")
    on_host = not on_gpu or (is_odd and FAULT == "fallback")
    print(f"loaded vocabulary=64 on_host={14 * on_host} on_device={14 * (not on_host)} routed={int('moe' in model)}")
    for scenario in scenarios.split(","):
        print("start", scenario, flush=True)
        crashes = FAULT == "crash-of-any-type" or (FAULT == "crash" and "copy" not in model)
        if is_odd and on_gpu and crashes and scenario == "unified":
            sys.exit("CUDA error: an illegal memory access was encountered")
        exact, error = random.Random(1), random.Random(2)
        spread = noise(model, scenario, on_gpu) ** 0.5
        logits = [exact.gauss() + spread * error.gauss() for _ in range(8 * 64)]
        if is_odd and on_gpu and FAULT == "one-token" and "copy" not in model:
            logits[:64] = logits[64:128]
        Path(f"{prefix}.{scenario}").write_bytes(array.array("f", logits))
        print("end", scenario)


if command == "--list-devices":
    print("CUDA0: Test GPU (81079 MiB, 80552 MiB free)")
elif command == "list":
    print(*os.environ.get("ARCHITECTURES", "odd dense,plain dense").split(","), sep="\n")
elif command == "write":
    if FAULT == "fixed-heads" and arguments[3] != "0":
        sys.exit("error: wrong shape")
    Path(arguments[-1]).write_text(" ".join(arguments[:2]))
elif command == "copy":
    Path(arguments[1]).write_text(f"copy of {Path(arguments[0]).read_text()}")
else:
    device, _, filler_cells, *jobs = arguments
    assert (device == "none") == (os.environ.get("CUDA_VISIBLE_DEVICES") == "-1")
    assert device == "none" or int(filler_cells) >= 32768
    for start in range(0, len(jobs), 3):
        record(*jobs[start : start + 3], on_gpu=device != "none")
