"""Unusual repositories and settings, and runs that fail or are stopped halfway."""

import pytest
from small_tree import (
    CONVERT,
    LOADER,
    OUR_CASE,
    OUR_FILE,
    apply,
    generate,
    write_tree,
)

from tq1gen.commit import Checkout
from tq1gen.commit.git_process import GitError
from tq1gen.commit.repository import Repository
from tq1gen.errors import InputError


def test_a_sha_256_repository(small_specs, git, tmp_path, state):
    git(write_tree(tmp_path), "init", "--object-format=sha256", ".")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "Import")
    before = state(tmp_path)
    assert [apply(tmp_path).state, apply(tmp_path).state] == ["applied", "current"]
    Checkout(tmp_path).revert()
    assert state(tmp_path) == before


def test_a_partial_clone_fetches_what_it_lacks_or_says_that_its_remote_is_gone(small, git, tmp_path):
    apply(small)
    git(small, "config", "uploadpack.allowFilter", "true")
    for name in ("connected", "cut-off"):
        git(tmp_path, "clone", "--filter=blob:none", small.as_uri(), name)
    assert Checkout(tmp_path / "connected").status().state == "current"
    small.rename(tmp_path / "gone")
    for command in (Checkout.status, Checkout.revert):
        with pytest.raises(GitError, match="A partial clone needs its remote"):
            command(Checkout(tmp_path / "cut-off"))


def test_a_file_that_git_fails_to_delete_is_noticed(small, state, monkeypatch):
    real = Repository.git

    def leaves_a_file(self, *arguments, **options):
        content = (small / OUR_FILE).read_bytes() if arguments[0] == "read-tree" else None
        output = real(self, *arguments, **options)
        if content:
            (small / OUR_FILE).parent.mkdir()
            (small / OUR_FILE).write_bytes(content)
        return output

    apply(small)
    before = state(small)
    monkeypatch.setattr(Repository, "git", leaves_a_file)
    with pytest.raises(InputError, match="could not delete"):
        Checkout(small).revert()
    assert state(small) == before


def test_a_shallow_clone_of_a_patched_tree(small, git, tmp_path):
    apply(small)
    git(tmp_path, "clone", "--depth=1", "--sparse", small.as_uri(), "shallow")
    git(tmp_path / "shallow", "sparse-checkout", "set", "ggml")
    assert apply(tmp_path / "shallow").state == "current"
    with pytest.raises(InputError, match="git fetch --unshallow"):
        Checkout(tmp_path / "shallow").revert()


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/master.lock"])
def test_a_failure_halfway_leaves_the_tree_as_it_was(small, state, lock):
    before = state(small)
    (small / ".git" / lock).touch()
    with pytest.raises(GitError, match=lock):
        apply(small)
    (small / ".git" / lock).unlink()
    assert state(small) == before
    assert apply(small).state == "applied"


def test_ctrl_c_puts_the_files_back(small, state, monkeypatch):
    real = Repository.git

    def interrupted_before_head_moves(self, *arguments, **options):
        if arguments[0] == "update-ref":
            raise KeyboardInterrupt
        return real(self, *arguments, **options)

    before = state(small)
    monkeypatch.setattr(Repository, "git", interrupted_before_head_moves)
    with pytest.raises(KeyboardInterrupt):
        apply(small)
    assert (state(small), Checkout(small).status().state) == (before, "unpatched")


def test_the_run_after_a_kill_finishes_the_job(small, git, state, monkeypatch):
    real = Repository.git

    def dies_before_head_moves(self, *arguments, **options):
        if arguments[0] == "update-ref":
            raise SystemExit
        return real(self, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Repository, "git", dies_before_head_moves)
        patched.setattr("tq1gen.commit.worktree._roll_back", lambda _: None)  # a killed process cleans nothing up
        with pytest.raises(SystemExit):
            apply(small, dropped_formats=["pq2_0"])
    # As if git, too, had died: the index not yet written, one file half written and one removed.
    git(small, "reset", "--quiet")
    (small / CONVERT).write_bytes((small / CONVERT).read_bytes()[:40])
    (small / LOADER).unlink()
    assert Checkout(small).status().state == "interrupted"
    assert apply(small).state == "applied"
    assert state(small)[1:] == ["", "", ""]


def test_git_settings_change_neither_patches_nor_commits(small, git, tmp_path, monkeypatch):
    patches = generate(small, tmp_path / "plain")
    apply(small)
    head = git(small, "rev-parse", "HEAD")
    Checkout(small).revert()
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for name in ("pre-commit", "reference-transaction", "post-index-change"):
        (hooks / name).write_text("#!/bin/sh\nexit 1\n")
        (hooks / name).chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f"[core]\nhooksPath = {hooks}\nabbrev = 20\n[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n"
        "[diff]\nnoprefix = true\ncontext = 9\n[format]\nsignOff = true\n"
        "[log]\nshowSignature = true\n[color]\nui = always\n[i18n]\nlogOutputEncoding = UTF-16\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert generate(small, tmp_path / "configured") == patches
    apply(small)
    assert git(small, "rev-parse", "HEAD") == head
    assert apply(small).state == "current"


def test_a_detached_linked_worktree_with_crlf_files_and_spaces(small, git, tmp_path, state):
    before = state(small)
    linked = tmp_path / "my tree"
    git(small, "config", "core.autocrlf", "true")
    git(small, "worktree", "add", "--detach", linked)
    assert apply(linked).state == "applied"
    assert OUR_CASE.replace("\n", "\r\n").encode() in (linked / CONVERT).read_bytes()
    assert (state(linked)[1], state(small)) == ("", before)
