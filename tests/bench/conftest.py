import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tq1gen.backends.cuda import CUDA
from tq1gen.build.folder import BuildFolder
from tq1gen.runner.worker import Worker

HERE = Path(__file__).parent
SUITE = HERE / "tiny.yaml"


@pytest.fixture(scope="session")
def build(pin, cpu_ggml, tmp_path_factory):
    """A folder with only bin/: the real ggml behind the spy, and stand-ins for the programs."""
    folder = tmp_path_factory.mktemp("a build; moved")
    libraries = Path(shutil.copytree(cpu_ggml, folder / "bin", symlinks=True))
    real = (libraries / "libggml.so").resolve()
    (libraries / "libggml.so").unlink()
    spy = ["cc", "-shared", "-fPIC", HERE / "spy.c", "-I", pin / "ggml/include", "-o", libraries / "libggml.so"]
    subprocess.run([*spy, "-Wl,--no-as-needed,-rpath,$ORIGIN", real, "-ldl"], check=True)
    for program in (libraries / name for name in ("llama-bench", "llama-batched-bench", "llama-server")):
        program.write_text(f"#!{sys.executable}\n{(HERE / 'programs_stand_in.py').read_text()}")
        program.chmod(0o755)
    return folder


@pytest.fixture
def bench(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "programs.log"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    command = [sys.executable, "-m", "tq1gen", "bench", "--build", build, "--suite", SUITE, "--rotate-mb", "0"]

    def run(arguments, *more, status=0, **environment):
        result = subprocess.run(
            [*command, *arguments.split(), *more], env=os.environ | environment, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result

    run.command = command
    run.results = lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)["results"]
    run.program_log = lambda: list(map(json.loads, (tmp_path / "programs.log").read_text().splitlines()))
    return run


@pytest.fixture(scope="session")
def worker(build):
    worker = Worker(BuildFolder(build, CUDA), {}, cpu=True, timeout=120)
    yield worker
    worker.close()
