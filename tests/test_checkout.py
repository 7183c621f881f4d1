"""The life of a series in a git repository. test_trees.py has the shipped series on the real llama.cpp."""

import shutil

import pytest
from small_tree import (
    CONVERT,
    GIT_ENVIRONMENT,
    LOADER,
    NEIGHBOUR,
    OUR_CASE,
    OUR_FILE,
    OUR_FOLDER,
    apply,
    generate,
    replace,
    write_tree,
)

from tq1gen.commit import Checkout, read_record
from tq1gen.commit.git_process import GitError
from tq1gen.commit.repository import Repository
from tq1gen.errors import InputError
from tq1gen.spec import select

THEIR_CASE = "        case GGML_TYPE_NEW:\n            return -1;\n"
ARCH = """\
name: mine
provenance: "{{ 1 / 0 }} \\n*/ \u00e9"
mmq:
  table: cdna
  tiles:
    - {tokens: [16], rows: 64, threads: 256, occupancy: 3, fallback: true}
    - {tokens: [16], rows: 64, threads: 256, occupancy: 3}
"""


@pytest.fixture
def arch(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(ARCH, encoding="utf-8")
    return str(path)


@pytest.fixture
def state(git):
    """Everything of a checkout that a refusal must leave alone."""
    commands = [("rev-parse", "HEAD"), ("status", "--porcelain"), ("diff",), ("diff", "--cached")]
    return lambda path: [git(path, *command) for command in commands]


def test_apply_twice_and_revert(small, state):
    before = state(small)
    assert (Checkout(small).status().state, read_record(small)) == ("unpatched", None)
    assert apply(small).state == "applied"
    applied = state(small)
    assert applied[1:] == ["", "", ""]
    assert (small / CONVERT).read_text().count(OUR_CASE) == 1
    assert (apply(small).state, Checkout(small).status().state, read_record(small)) == ("current", "current", select())
    assert state(small) == applied
    assert Checkout(small).revert().state == "reverted"
    assert Checkout(small).revert().state == "unpatched"
    assert state(small) == before


def test_patches_from_git_am_are_a_series_like_any_other(small, git, tmp_path, arch, state):
    before = state(small)
    patches = generate(small, tmp_path / "out", archs=[arch])
    git(small, "am", *(tmp_path / "out" / name for name in patches))
    assert read_record(small) == select(archs=[arch])
    assert Checkout(small).status().state == "current"
    assert generate(small, tmp_path / "again") == patches
    Checkout(small).revert()
    assert state(small) == before


def test_new_specs_replace_the_series_and_are_kept(small, git, arch, tmp_path):
    apply(small)
    count = git(small, "rev-list", "--count", "HEAD")
    assert apply(small, archs=[arch]).state == "replaced"
    assert git(small, "rev-list", "--count", "HEAD") == count
    (tmp_path / "mine.yaml").unlink()
    assert apply(small).state == "current"
    assert "mine" in [arch.name for arch in read_record(small).archs]


@pytest.mark.parametrize(
    "publish", [("update-ref", "refs/remotes/fork/main", "HEAD"), ("tag", "v1")], ids=["pushed", "tagged"]
)
def test_a_published_series_is_not_rewritten(small, git, arch, publish):
    base = git(small, "rev-parse", "HEAD")
    apply(small)
    git(small, *publish)
    published = git(small, "rev-parse", "HEAD")
    apply(small, archs=[arch])
    assert git(small, "merge-base", published, "HEAD") == published
    assert apply(small).state == "current"
    Checkout(small).revert()
    assert git(small, "merge-base", published, "HEAD") == published
    assert git(small, "diff", base, "HEAD") == ""


def test_a_users_commit_right_beside_our_lines_survives(small, git, arch):
    base = git(small, "rev-parse", "HEAD")
    apply(small)
    replace(small / CONVERT, OUR_CASE, THEIR_CASE + OUR_CASE)
    git(small, "commit", "-am", "Add a type")
    theirs = git(small, "rev-parse", "HEAD")
    assert apply(small, archs=[arch]).state == "replaced"
    apply(small)
    git(small, "commit", "--allow-empty", "-m", "More")
    Checkout(small).revert()
    assert git(small, "merge-base", theirs, "HEAD") == theirs
    assert git(small, "diff", "--numstat", base, "HEAD") == f"2\t0\t{CONVERT}"
    assert (small / CONVERT).read_text().count(THEIR_CASE) == 1


@pytest.mark.parametrize("update", ["merge", "rebase"])
def test_one_apply_catches_up_with_upstream(small, git, update):
    git(small, "switch", "-c", "upstream")
    replace(small / CONVERT, "int fuse()", "// Fuses.\nint try_to_fuse()")
    git(small, "commit", "-am", "Rename a function")
    git(small, "switch", "master")
    apply(small)
    git(small, update, *(["-Xtheirs"] if update == "merge" else ["-Xours"]), "upstream")
    assert Checkout(small).status().state == "outdated"
    assert apply(small).state == "replaced"
    assert "ternary_fuse" not in (small / CONVERT).read_text()
    Checkout(small).revert()
    assert git(small, "diff", "upstream", "HEAD") == ""


def test_a_series_that_lost_a_patch_is_incomplete(small, git):
    replace(small / CONVERT, "int fuse()", "int try_to_fuse()")
    git(small, "commit", "-am", "Rename a function")
    reports = [apply(small), apply(small), Checkout(small).status()]
    assert [report.state for report in reports] == ["applied", "current", "incomplete"]
    assert [report.lost for report in reports] == [["fusion"]] * 3
    git(small, "reset", "--soft", "HEAD~3")
    git(small, "commit", "-m", "Squash the series")
    assert Checkout(small).status().state == "incomplete"


def test_formats_add_up_over_runs(small):
    apply(small, dropped_formats=["ptq1_0", "pq2_0"])
    assert apply(small, formats=["ptq1_0"]).state == "replaced"
    assert [format.name for format in read_record(small).formats] == ["tq1_0", "tq2_0", "ptq1_0"]
    assert OUR_CASE in (small / CONVERT).read_text()


def test_revert_can_keep_the_options(small, git, arch):
    base = git(small, "rev-parse", "HEAD")
    apply(small, archs=[arch])
    assert [Checkout(small).revert(keep_options=True).state for _ in range(2)] == ["reverted", "unpatched"]
    assert (git(small, "diff", "--name-only", base), Checkout(small).status().state) == (".tq1gen.yaml", "outdated")
    assert apply(small).selection == select(archs=[arch])
    assert OUR_CASE in (small / CONVERT).read_text()
    Checkout(small).revert()
    assert git(small, "rev-parse", "HEAD") == base


@pytest.mark.parametrize(
    ("commit", "error"), [(["--amend", "--no-edit"], "amended or squashed"), (["-m", "Mine"], "changed later")]
)
def test_work_that_is_mixed_into_the_series_is_not_thrown_away(small, git, arch, state, commit, error):
    apply(small)
    replace(small / CONVERT, "return ternary(", "return ternary(/* mine */")
    git(small, "commit", "-a", *commit)
    before = state(small)
    assert apply(small).state == "current"
    with pytest.raises(InputError, match=error):
        apply(small, archs=[arch])
    with pytest.raises(InputError, match=error):
        Checkout(small).revert()
    assert state(small) == before


@pytest.mark.parametrize("through_git_am", [False, True])
def test_an_amend_that_only_moves_lines_is_not_thrown_away(small, git, state, tmp_path, through_git_am, monkeypatch):
    if through_git_am:
        git(small, "am", "--ignore-date", *(tmp_path / "out" / name for name in generate(small, tmp_path / "out")))
    else:
        apply(small)
    file = small / f"{OUR_FOLDER}/fusion/fusion.cuh"
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    monkeypatch.setitem(GIT_ENVIRONMENT, "GIT_COMMITTER_DATE", "2099-01-01T00:00:00Z")
    git(small, "commit", "--all", "--amend", "--no-edit")
    before = state(small)
    with pytest.raises(InputError, match="amended or squashed"):
        apply(small)
    assert state(small) == before


def test_an_architecture_of_the_user_can_be_dropped(small, arch):
    apply(small, archs=[arch])
    with pytest.raises(InputError, match="--drop-arch hopper: the series has no spec of your own"):
        apply(small, dropped_archs=["hopper"])
    assert apply(small, dropped_archs=["MINE"]).state == "replaced"
    assert read_record(small) == select()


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


def test_uncommitted_work_elsewhere_stays_uncommitted(small, git, state):
    (small / "README.md").write_text("staged")
    git(small, "add", "README.md")
    (small / "README.md").write_text("and edited")
    (small / "notes.txt").write_text("untracked")
    before = state(small)
    apply(small)
    assert state(small)[1:] == before[1:]


@pytest.mark.parametrize("path", [CONVERT, ".tq1gen.yaml"], ids=["edited", "untracked and ignored"])
def test_uncommitted_work_in_our_way_is_refused(small, state, path):
    (small / ".git/info").mkdir(exist_ok=True)
    (small / ".git/info/exclude").write_text(".tq1gen.yaml\n")
    (small / path).write_text("mine")
    before = state(small)
    with pytest.raises(InputError, match=f"uncommitted changes .*{path}"):
        apply(small)
    assert (state(small), (small / path).read_text()) == (before, "mine")


def test_a_missing_site_modifies_nothing(small, git, state):
    replace(small / CONVERT, "converter", "renamed")
    git(small, "commit", "-am", "Rename")
    before = state(small)
    with pytest.raises(InputError, match=r"convert\.cu: no definition of converter"):
        apply(small)
    assert state(small) == before


def test_a_case_that_upstream_has_is_not_doubled(small, git):
    replace(small / CONVERT, NEIGHBOUR, OUR_CASE + NEIGHBOUR)
    git(small, "commit", "-am", "Take the change in")
    assert sum(note.startswith(CONVERT) for note in apply(small).notes) == 1
    assert (small / CONVERT).read_text().count(OUR_CASE) == 1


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


def test_the_run_after_a_kill_finishes_the_job(small, git, state, arch, monkeypatch):
    real = Repository.git

    def dies_before_head_moves(self, *arguments, **options):
        if arguments[0] == "update-ref":
            raise SystemExit
        return real(self, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Repository, "git", dies_before_head_moves)
        patched.setattr("tq1gen.commit.worktree._roll_back", lambda _: None)  # a killed process cleans nothing up
        with pytest.raises(SystemExit):
            apply(small, archs=[arch])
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


def test_generate_changes_only_its_own_patches(small, tmp_path):
    def listing():
        return {path: path.stat().st_mtime_ns for path in small.rglob("*")}

    folder = tmp_path / "out"
    patches = generate(small, folder)
    first = folder / min(patches)
    shutil.copy(first, folder / "0099-older.patch")
    (folder / "0001-mine.patch").write_text("mine")
    before = listing()
    assert generate(small, folder) == {**patches, "0001-mine.patch": b"mine"}
    assert listing() == before
    first.write_text("mine")
    with pytest.raises(InputError, match="did not write this file"):
        generate(small, folder)


def test_a_record_from_a_newer_tq1gen_is_refused(tmp_path):
    (tmp_path / ".tq1gen.yaml").write_text("version: 99\nsomething: new\n")
    with pytest.raises(InputError, match=r"\.tq1gen\.yaml:1: .*upgrade"):
        read_record(tmp_path)
