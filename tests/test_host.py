"""Windows and macOS, by giving this machine their names."""

import io
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tq1gen import host
from tq1gen.backends import choose_backend
from tq1gen.backends.cuda import CUDA
from tq1gen.backends.sycl import SYCL
from tq1gen.build.folder import BuildFolder
from tq1gen.build.logits_program import build_logits_program
from tq1gen.build.machine import MissingTool


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(host, "SYSTEM", host.WINDOWS)


def folder_with(path, *names):
    (path / "bin").mkdir()
    for name in names:
        (path / "bin" / name).write_text("ggml_ternary_series formats=tq1_0" if "cuda" in name else "")
        (path / "bin" / name).chmod(0o755)
    return BuildFolder(path, CUDA)


@pytest.mark.parametrize(
    ("system", "program", "libraries", "variable"),
    [
        (host.LINUX, "llama-bench", ["libggml.so.0", "libggml-base.so", "libggml-cuda.so"], "LD_LIBRARY_PATH"),
        (
            host.MACOS,
            "llama-bench",
            ["libggml.0.dylib", "libggml-base.dylib", "libggml-cuda.dylib"],
            "DYLD_LIBRARY_PATH",
        ),
        (host.WINDOWS, "llama-bench.exe", ["ggml.dll", "ggml-base.dll", "ggml-cuda.dll"], "PATH"),
    ],
)
def test_a_build_is_read_by_the_names_of_its_system(monkeypatch, tmp_path, system, program, libraries, variable):
    monkeypatch.setattr(host, "SYSTEM", system)
    monkeypatch.setenv(variable, "elsewhere")
    folder = folder_with(tmp_path, program, *libraries)
    assert folder.program("llama-bench").name == program
    assert system.find_library(folder.bin, "ggml").name == libraries[0]
    assert folder.series_formats == ("tq1_0",)
    assert folder.environment()[variable] == f"{folder.bin}:elsewhere"


def test_the_backend_of_a_windows_build_is_told_by_its_dll(windows, tmp_path):
    assert choose_backend([], None, folder_with(tmp_path, "ggml-sycl.dll").path) is SYCL


@pytest.mark.parametrize(
    "words",
    [
        [r"C:\Program Files\CUDA\bin\nvcc.exe", r"-IC:\Users\O'Neil\ggml", "-c", r"\\server\share\#1.cu"],
        ['-DQUANTS="f16-f16"', "-IC:\\a folder\\", '-DPATH="C:\\"', ""],
    ],
)
def test_a_windows_command_splits_into_the_words_that_it_was_joined_from(windows, words):
    assert host.split_command(host.join_command(words)) == words


def test_a_windows_path_is_not_put_in_apostrophes_which_cmd_would_keep(windows):
    assert host.join_command(["tq1gen", "inspect", r"C:\m.gguf"]) == r"tq1gen inspect C:\m.gguf"


def test_output_to_a_pipe_on_windows_takes_any_letter(windows, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    host.print_in_utf8()
    print("模型", flush=True)
    assert sys.stdout.buffer.getvalue() == "模型\n".encode()


def test_on_windows_the_server_is_waited_for_and_gives_its_exit_status(windows, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.delattr(signal, "SIGPIPE")
    with pytest.raises(SystemExit) as ending:
        host.hand_over(Path(sys.executable), ["-c", "raise SystemExit(7)"])
    assert ending.value.code == 7


def test_what_needs_linux_says_so(windows, tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test-llama-archs.cpp").touch()
    with pytest.raises(MissingTool, match="Linux only"):
        build_logits_program(tmp_path, folder_with(tmp_path, "llama.dll"))


def test_no_other_module_asks_which_system_this_is():
    package = Path(host.__file__).parent
    pattern = r"sys\.platform|os\.name\b|os\.uname|os\.exec|os\.devnull|SIGPIPE|pass_fds"
    found = subprocess.run(["grep", "-rlE", "--include=*.py", pattern, package], capture_output=True, text=True)
    assert found.stdout.splitlines() == [host.__file__]
