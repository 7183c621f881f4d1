"""Follows docs/carry-in-a-fork.md, docs/add-an-architecture.md and docs/recipes.md, command by command."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from small_tree import CONVERT, GIT_ENVIRONMENT, NEIGHBOUR, apply, commit_all, replace, write_tree
from typer.testing import CliRunner

from tq1gen.cli import app

DOCS = Path(__file__).parent.parent / "docs"
FORK, ARCHITECTURE = "carry-in-a-fork.md", "add-an-architecture.md"


def blocks(page, kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"))


@pytest.fixture
def shell(tmp_path):
    def run(commands, **environment):
        script = f'tq1gen() {{ {shlex.quote(sys.executable)} -m tq1gen "$@"; }}\n{commands}'
        environment = os.environ | GIT_ENVIRONMENT | environment
        return subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_a_fork_carries_the_series_over_a_conflicting_pull(clone, git, shell, tmp_path):
    fork = clone.rename(tmp_path / "my-fork")
    base = git(fork, "rev-parse", "HEAD")
    replace(fork / CONVERT, NEIGHBOUR, f"        // new\n{NEIGHBOUR}")
    git(fork, "commit", "-am", "Add lines just where the series does")
    # One bare repository plays both remotes.
    git(tmp_path, "clone", "--bare", fork, "remote.git")
    git(fork, "remote", "set-url", "origin", tmp_path / "remote.git")
    git(fork, "remote", "add", "upstream", tmp_path / "remote.git")
    git(fork, "switch", "--create", "mine", base)

    result = shell("".join(blocks(FORK, "sh")))
    assert result.returncode == 0, result.stderr
    assert "replaced the older series" in result.stdout
    assert git(fork, "merge-base", "origin/mine", "HEAD") == git(fork, "rev-parse", "origin/mine")
    assert git(fork, "diff", "upstream/master", "HEAD") == ""

    git(fork, "sparse-checkout", "add", "common", "conversion", "docs", "gguf-py", "include", "src", "tools")
    patched = shell('cd my-fork; for file in ../patches/*; do patch -p1 < "$file"; done')
    assert patched.returncode == 0, patched.stdout
    assert "GGML_TYPE_TQ1_0" in (fork / CONVERT).read_text()


@pytest.mark.slow
def test_following_upstream_stops_at_a_conflict_with_the_users_own_lines(small, git, shell, tmp_path):
    git(tmp_path, "clone", "--origin=upstream", small, "my-fork")
    fork = tmp_path / "my-fork"
    for tree, value in ((small, "theirs"), (fork, "mine")):
        replace(tree / CONVERT, "return 4;", f"return {value};")
        git(tree, "commit", "-am", "Return something else")
    apply(fork)
    (follow,) = (block for block in blocks(FORK, "sh") if " pull " in block)
    assert "CONFLICT" in shell(follow).stdout
    assert re.findall(r"return (mine|theirs|ternary)", (fork / CONVERT).read_text()) == ["mine", "theirs"]


@pytest.mark.parametrize("state", ["current", "incomplete", "outdated"])
def test_the_check_for_ci_passes_only_a_current_series(shell, state):
    (check,) = (block for block in blocks(FORK, "sh") if " status " in block)
    report = json.dumps({"state": state}, indent=2)
    assert (shell(f"tq1gen() {{ echo {shlex.quote(report)}; }}\n{check}").returncode == 0) == (state == "current")


def test_an_architecture_is_added_or_refused_as_the_page_says(clone, shell, tmp_path):
    (spec,), (commands,), (refusal,) = (blocks(ARCHITECTURE, kind) for kind in ("yaml", "sh", "text"))
    (tmp_path / "orin.yaml").write_text(spec.replace("occupancy: 1", "occupancy: 3"))
    refused = shell(commands)
    assert (refused.returncode, refused.stderr) == (2, refusal)

    (tmp_path / "orin.yaml").write_text(spec)
    assert "ggml_cuda_mmq_config(type, 128, 2, 64," in shell(commands).stdout

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvidia-smi").write_text("#!/bin/sh\nexit 9\n")  # as it does without a driver
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    tuned = shell(blocks(ARCHITECTURE, "sh gpu")[0], PATH=f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert (tuned.returncode, "no CUDA GPU" in tuned.stderr) == (2, True)


@pytest.mark.parametrize("line", "".join(blocks(FORK, "sh slow") + blocks(ARCHITECTURE, "sh gpu")).splitlines())
def test_the_commands_that_cannot_run_here_have_valid_options(line):
    _, name, *arguments = shlex.split(line)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params["checkout"]


@pytest.mark.parametrize("recipe", blocks("recipes.md", "sh"), ids=lambda recipe: recipe.split()[0])
def test_the_steps_of_a_recipe_that_are_ours_run(small_specs, git, tmp_path, monkeypatch, recipe):
    """Each package's llama.cpp lies where the package has it. Their own tools need a network or a GPU."""
    for tree in ("llama_cpp_python-0.3.38/vendor", "node_modules/node-llama-cpp/llama", "."):
        if tree.partition("/")[0] in recipe:
            llama = commit_all(git, write_tree(tmp_path / tree / "llama.cpp"))
            break
    if "node" in recipe:
        replace(llama / CONVERT, "return 4;", "return 4; // its own patch")
    monkeypatch.chdir(tmp_path)
    for program, *arguments in map(shlex.split, recipe.splitlines()):
        if program == "git":
            git(tmp_path, *arguments)
        elif program == "tq1gen":
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    for patch in tmp_path.glob("ollama/llama/compat/*.patch"):
        git(llama, "apply", patch)
        git(llama, "apply", "--reverse", "--check", patch)
    assert "GGML_TYPE_TQ1_0" in (llama / CONVERT).read_text()
