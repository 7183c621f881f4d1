"""Follows docs/add-a-format.md."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/add-a-format.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE))


def follow(folder, spec):
    """The result of each command."""
    (folder / "t128.yaml").write_text(spec)
    commands = [[sys.executable, "-m", *shlex.split(line)] for line in blocks("sh").splitlines()]
    return [subprocess.run(command, cwd=folder, capture_output=True, text=True) for command in commands]


def test_the_page_leads_to_a_passing_verify(clone):
    applied, verified = follow(clone.parent, blocks("yaml"))
    assert (applied.returncode, verified.returncode) == (0, 0), applied.stderr + verified.stdout
    assert "ggml: add PTQ1_0, PQ2_0 and T128" in applied.stdout
    assert "t128: equals ggml for all 256 values of each of 28 bytes" in verified.stdout
    assert "t128 example 1: ggml gives its 128 weights" in verified.stdout


def test_the_example_exposes_wrong_runs(clone):
    applied, verified = follow(clone.parent, blocks("yaml").replace("8, digits: 5, repeat: 3", "24, digits: 5"))
    assert (applied.returncode, verified.returncode) == (0, 1)
    assert re.search(r"t128 example 1: weight \d+ is -?\d, but the patched ggml makes it", verified.stdout)
