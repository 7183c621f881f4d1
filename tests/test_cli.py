import json
import os
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from tq1gen.cli import app, main

ROOT = Path(__file__).parent.parent
DEFAULTS = ["tq1_0", "tq2_0", "ptq1_0", "pq2_0"]


def tq1gen(folder, *arguments, **environment):
    command = [sys.executable, "-m", "tq1gen", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_help_imports_no_stage(tmp_path):
    result = tq1gen(tmp_path, "--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "generate" in result.stdout
    assert "typer" in imported
    assert not imported & {"git", "jinja2", "numpy", "pydantic", "rich", "tree_sitter", "yaml"}


def test_bare_apply_clones_the_pin_and_is_then_a_no_op(pin, git, tmp_path):
    assert json.loads(tq1gen(tmp_path, "apply", "--json").stdout)["state"] == "applied"
    again = tq1gen(tmp_path, "apply")
    assert (again.returncode, again.stdout.splitlines()[0]) == (0, "llama.cpp: the series is applied and current")
    assert json.loads(tq1gen(tmp_path, "status", "llama.cpp", "--json").stdout)["formats"] == DEFAULTS
    assert tq1gen(tmp_path, "revert", "llama.cpp").returncode == 0
    assert git(tmp_path / "llama.cpp", "rev-parse", "HEAD") == git(pin, "rev-parse", "HEAD")
    assert [path.name for path in tmp_path.iterdir()] == ["llama.cpp"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["apply", "--format", "bad.yaml"], "bad.yaml:1: missing key `weights`"),
        (["apply", "absent"], "absent: no such folder"),
        (["status", "."], "not a llama.cpp checkout"),
        (["apply", "unpacked"], "no folder in it has ggml's sources"),
        (["apply", "--drop-format", "tq9_0"], "no such format"),
        (["generate", "-o", "bad.yaml"], "bad.yaml: "),
    ],
)
def test_bad_input_is_exit_2_with_a_message(pin, tmp_path, arguments, message):
    (tmp_path / "bad.yaml").write_text("name: bad\n")
    (tmp_path / "unpacked/ggml").mkdir(parents=True)
    result = tq1gen(tmp_path, *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.yaml", "unpacked"]


def test_the_version_is_that_of_the_installed_package():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tq1gen {version('tq1gen')}\n"


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (ValueError("a library's own fault"), "tq1gen failed with ValueError: a library's own fault"),
        (ImportError("no module named x"), "Install tq1gen again"),
    ],
)
def test_a_failure_in_a_library_is_exit_2_with_a_message(monkeypatch, capsys, failure, message):
    monkeypatch.setattr("tq1gen.commit.Checkout", Mock(side_effect=failure))
    monkeypatch.setattr(sys, "argv", ["tq1gen", "status", "."])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert message in capsys.readouterr().err
    monkeypatch.setenv("TQ1GEN_TRACEBACK", "1")
    with pytest.raises(type(failure)):
        main()


@pytest.mark.slow
def test_a_machine_without_git_is_told_so(tmp_path):
    result = tq1gen(tmp_path, "status", ".", PATH=str(tmp_path))
    assert (result.returncode, result.stderr.startswith("git is not installed")) == (2, True)


def test_the_wheel_works_outside_the_checkout(pin, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    # `python -m` looks in the current folder first, so this runs the unpacked wheel.
    (tmp_path / "tq1gen/data/specs/archs/packed.yaml").write_text("{name: packed, provenance: this test}")
    report = json.loads(tq1gen(tmp_path, "generate", pin, "-o", "out", "--json").stdout)
    assert "packed" in report["archs"]
    assert (tmp_path / report["patches"][0]).is_file()
