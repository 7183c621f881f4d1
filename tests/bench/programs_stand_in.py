"""Answers as the program that it is named after, with times that depend on the environment.

Building the real ones takes minutes.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

options = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
model = Path(options["--model"])
assert model.read_bytes()[:4] == b"GGUF"
portable = "GGML_CUDA_TERNARY_PORTABLE" in os.environ


def log(**entry):
    with Path(os.environ["STAND_IN_LOG"]).open("a") as file:
        file.write(json.dumps(entry) + "\n")


def counts(option):
    return [int(count) for count in options[option].split(",")]


def misbehave_if_asked():
    if os.environ.get("STAND_IN_CRASH", "?") in model.name:
        print(f"error: failed to run gen with '{model}'", file=sys.stderr, flush=True)
        os._exit(1)
    if os.environ.get("STAND_IN_HANG", "?") in model.name:
        time.sleep(60)


def llama_bench():
    for depth in counts("--n-depth"):
        for key in ("prompt", "gen"):
            if key == "gen":
                misbehave_if_asked()
            for tokens in filter(None, counts(f"--n-{key}")):
                nanoseconds = tokens * (250_000 if "tq1_0" in model.name and not portable else 1_000_000) * (1 + depth)
                samples = [10 * nanoseconds] + [nanoseconds] * (int(options["--repetitions"]) - 1)
                result = {"n_prompt": 0, "n_gen": 0, f"n_{key}": tokens, "n_depth": depth, "samples_ns": samples}
                print(json.dumps(result), flush=True)


def batched_bench():
    for sequences in counts("-npl"):
        if sequences * (int(options["-npp"]) + int(options["-ntg"])) <= int(options["--ctx-size"]):
            print(json.dumps({"pl": sequences, "speed_tg": 100 * sequences}))


class Completion(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        log(request=request)
        misbehave_if_asked()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'data: {"content": "a"}\n\n' * request["n_predict"])
        self.wfile.write(b'data: {"timings": {}, "tokens_predicted": %d}\n\n' % request["n_predict"])


def server():
    assert b"tokenizer.ggml.tokens" in model.read_bytes()
    listener = ThreadingHTTPServer((options["--host"], int(options["--port"])), Completion)
    print("srv: listening on http://{}:{}".format(*listener.server_address), file=sys.stderr, flush=True)
    listener.serve_forever()


log(program=sys.argv[0], portable=portable, pid=os.getpid(), stored=len(list(model.parent.glob("*.gguf"))), **options)
{"llama-bench": llama_bench, "llama-batched-bench": batched_bench, "llama-server": server}[Path(sys.argv[0]).name]()
