"""Answers as llama-bench does, with times that depend on the environment. Building the real one takes minutes."""

import json
import os
import sys
import time
from pathlib import Path

options = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
model = Path(options["--model"])
assert model.read_bytes()[:4] == b"GGUF"
portable = "GGML_CUDA_TERNARY_PORTABLE" in os.environ
with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
    print(json.dumps({"program": sys.argv[0], "portable": portable, **options}), file=log)

for key in ("prompt", "gen"):
    if key == "gen" and os.environ.get("STAND_IN_CRASH", "?") in model.name:
        sys.exit("llama_bench: error: failed to run gen")
    if key == "gen" and os.environ.get("STAND_IN_HANG", "?") in model.name:
        time.sleep(60)
    for tokens in filter(None, map(int, options[f"--n-{key}"].split(","))):
        nanoseconds = tokens * (250_000 if "tq1_0" in model.name and not portable else 1_000_000)
        samples = [10 * nanoseconds] + [nanoseconds] * (int(options["--repetitions"]) - 1)
        print(json.dumps({"n_prompt": 0, "n_gen": 0, f"n_{key}": tokens, "samples_ns": samples}), flush=True)
