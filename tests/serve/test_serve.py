"""`serve`, with a stand-in for llama.cpp that builds in a moment, and on request with llama.cpp itself."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from small_tree import CONVERT, commit_all, write_tree
from test_for_a_model import I2_S, PTQ1_0, Q2_0, write_model
from typer.testing import CliRunner

from tq1gen.cli import app
from tq1gen.errors import InputError
from tq1gen.resources import MODELS
from tq1gen.serve.cpu import CPU
from tq1gen.serve.prepare import build_server

pytestmark = pytest.mark.slow


@pytest.fixture
def cache(small_specs, git, tmp_path, monkeypatch):
    def clone(target):
        commit_all(git, write_tree(shutil.copytree(Path(__file__).with_name("project"), target)))

    monkeypatch.setattr("tq1gen.serve.prepare.clone_pin", clone)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tq1gen/serve"


@pytest.fixture
def serve(cache, monkeypatch):
    """Runs the command up to the hand-over, and returns the server's command line."""

    def serve(*arguments):
        commands = []
        monkeypatch.setattr("tq1gen.host.hand_over", lambda program, rest: commands.append([program, *rest]))
        result = CliRunner().invoke(app, ["serve", *map(str, arguments)], catch_exceptions=False)
        return commands[0] if commands else result

    return serve


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.gguf", PTQ1_0, 56)


def compilations(cache):
    (log,) = cache.glob("*/*/build/compiled")
    return len(log.read_text().split())


def test_the_second_start_imports_no_stage_and_hands_over(serve, model):
    assert serve(model, "--cpu")[1:] == ["--model", str(model)]
    command = [sys.executable, "-X", "importtime", "-m", "tq1gen", "serve", model, "--cpu", "--", "--port", "1", "-j"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()) == (7, ["--model", str(model), "--port", "1", "-j"])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported & {"filelock", "git", "jinja2", "numpy", "rich", "tree_sitter", "yaml"} == set()


def test_a_new_format_or_an_upgrade_rebuilds_only_what_changed(serve, cache, model, tmp_path, monkeypatch):
    program = serve(model, "--cpu")[0]
    monkeypatch.setattr("tq1gen.serve.cache.installation_digest", lambda: "a newer tq1gen")
    assert (serve(model, "--cpu")[0], compilations(cache)) == (program, 1)
    write_model(model, Q2_0, 72)
    serve(model, "--cpu")
    (tree,) = cache.glob("*/llama.cpp-*")
    assert ("q2_0]" in (tree / ".tq1gen.yaml").read_text(), "PTQ1_0" in (tree / CONVERT).read_text()) == (True, True)
    program.unlink()
    assert serve(model, "--cpu")[0].exists()


def test_two_runs_at_once_build_once(cache):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: build_server(cache / "cpu", [], CPU, {}, None), range(2))
    assert (first, compilations(cache)) == (second, 1)


def test_a_failed_build_is_exit_1_and_is_never_served(serve, model):
    assert [serve(model, "--cpu", "-DBREAK=yes").exit_code for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("stored", "gpus", "error"),
    [
        ((I2_S, 96), "echo 9.0", r"\n  tq1gen convert \S+model.gguf \S+model-converted.gguf"),
        ((PTQ1_0, 56), "exit 9", "no CUDA GPU.*--cpu"),
        ((PTQ1_0, 56), "echo 9.0", "absent-nvcc is not installed.*Install the CUDA toolkit"),
    ],
)
def test_what_is_missing_is_said_before_anything_is_built(serve, cache, tmp_path, monkeypatch, stored, gpus, error):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{gpus}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDACXX", "absent-nvcc")
    with pytest.raises(InputError, match=error):
        serve(write_model(tmp_path / "model.gguf", *stored))
    assert not list(cache.glob("cuda-*"))


@pytest.mark.skipif(not os.environ.get("TQ1GEN_TEST_SERVER"), reason="builds llama-server; set TQ1GEN_TEST_SERVER=1")
def test_a_test_model_answers_in_english_over_http():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    model = MODELS / "austen-dense-tq1_0.gguf"
    prompt = json.dumps({"prompt": "It was a fine morning, and", "n_predict": 64, "temperature": 0}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/completion", prompt, {"Content-Type": "application/json"}
    )
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answer = None
    with subprocess.Popen(
        [sys.executable, "-m", "tq1gen", "serve", model, "--cpu", "--", "--port", str(port)]
    ) as server:
        try:
            while answer is None:
                assert server.poll() is None
                try:
                    answer = json.load(client.open(request))["content"]
                except urllib.error.URLError as error:  # it is still building, or loading the model
                    assert getattr(error, "code", 503) == 503
                    time.sleep(1)
        finally:
            server.terminate()
    known = set(re.findall(r"[a-z]+", (MODELS / "held-out.txt").read_text(encoding="utf-8").lower()))
    words = re.findall(r"[a-z]+", answer.lower())
    assert len(set(words)) >= 10, answer
    assert sum(word in known for word in words) >= 0.85 * len(words), answer
