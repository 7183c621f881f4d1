"""The life of the shipped series in a real llama.cpp repository."""

import shutil

import pytest
from conftest import GIT_ENVIRONMENT

from tq1gen.commit import Checkout, read_record
from tq1gen.commit.git_process import GitError
from tq1gen.commit.repository import Repository
from tq1gen.errors import InputError
from tq1gen.spec import select

CONVERT = "ggml/src/ggml-cuda/convert.cu"
OUR_CASE = "        case GGML_TYPE_TQ1_0:\n"
THEIR_CASE = "        case GGML_TYPE_NEW:\n            return nullptr;\n"
ARCH = """\
name: mine
provenance: "{{ 1 / 0 }} \\n*/ \u00e9"
mmq:
  table: cdna
  tiles:
    - {tokens: [16], rows: 64, threads: 256, occupancy: 3, fallback: true}
    - {tokens: [16], rows: 64, threads: 256, occupancy: 3}
"""


def apply(path, **options):
    checkout = Checkout(path)
    return checkout.apply(checkout.select(**options))


def generate(path, folder, **options):
    checkout = Checkout(path)
    checkout.generate(checkout.select(**options), folder)
    return {patch.name: patch.read_bytes() for patch in sorted(folder.glob("0*.patch"))}


def replace(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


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


def test_apply_twice_and_revert(clone, state):
    before = state(clone)
    assert (Checkout(clone).status().state, read_record(clone)) == ("unpatched", None)
    assert apply(clone).state == "applied"
    applied = state(clone)
    assert applied[1:] == ["", "", ""]
    assert (clone / CONVERT).read_text().count(OUR_CASE) == 6
    assert (apply(clone).state, Checkout(clone).status().state, read_record(clone)) == ("current", "current", select())
    assert state(clone) == applied
    assert Checkout(clone).revert().state == "reverted"
    assert Checkout(clone).revert().state == "unpatched"
    assert state(clone) == before


def test_patches_from_git_am_are_a_series_like_any_other(clone, git, tmp_path, arch, state):
    before = state(clone)
    patches = generate(clone, tmp_path / "out", archs=[arch])
    git(clone, "am", *(tmp_path / "out" / name for name in patches))
    assert read_record(clone) == select(archs=[arch])
    assert Checkout(clone).status().state == "current"
    assert generate(clone, tmp_path / "again") == patches
    Checkout(clone).revert()
    assert state(clone) == before


def test_new_specs_replace_the_series_and_are_kept(clone, git, arch, tmp_path):
    apply(clone)
    count = git(clone, "rev-list", "--count", "HEAD")
    assert apply(clone, archs=[arch]).state == "replaced"
    assert git(clone, "rev-list", "--count", "HEAD") == count
    assert "GGML_TYPE_TQ1_0, 256, 3, 64," in (clone / "ggml/src/ggml-cuda/mmq-config-cdna.cuh").read_text()
    (tmp_path / "mine.yaml").unlink()
    assert apply(clone).state == "current"


@pytest.mark.parametrize(
    "publish", [("update-ref", "refs/remotes/fork/main", "HEAD"), ("tag", "v1")], ids=["pushed", "tagged"]
)
def test_a_published_series_is_not_rewritten(clone, git, arch, publish):
    base = git(clone, "rev-parse", "HEAD")
    apply(clone)
    git(clone, *publish)
    published = git(clone, "rev-parse", "HEAD")
    apply(clone, archs=[arch])
    assert git(clone, "merge-base", published, "HEAD") == published
    assert apply(clone).state == "current"
    Checkout(clone).revert()
    assert git(clone, "merge-base", published, "HEAD") == published
    assert git(clone, "diff", base, "HEAD") == ""


def test_a_users_commit_right_beside_our_lines_survives(clone, git, arch):
    base = git(clone, "rev-parse", "HEAD")
    apply(clone)
    replace(clone / CONVERT, OUR_CASE, THEIR_CASE + OUR_CASE)
    git(clone, "commit", "-am", "Add a type")
    theirs = git(clone, "rev-parse", "HEAD")
    assert apply(clone, archs=[arch]).state == "replaced"
    apply(clone)
    git(clone, "commit", "--allow-empty", "-m", "More")
    Checkout(clone).revert()
    assert git(clone, "merge-base", theirs, "HEAD") == theirs
    assert git(clone, "diff", "--numstat", base, "HEAD") == f"12\t0\t{CONVERT}"
    assert (clone / CONVERT).read_text().count(THEIR_CASE) == 6


@pytest.mark.parametrize("update", ["merge", "rebase"])
def test_one_apply_catches_up_with_upstream(clone, git, update):
    tables = clone / "ggml/src/ggml-cuda"
    git(clone, "switch", "-c", "upstream")
    shutil.copy(tables / "mmq-config-cdna.cuh", tables / "mmq-config-new.cuh")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "Add a table")
    git(clone, "switch", "master")
    apply(clone)
    git(clone, update, "upstream")
    assert Checkout(clone).status().state == "outdated"
    assert apply(clone).state == "replaced"
    assert (tables / "mmq-config-new.cuh").read_text() == (tables / "mmq-config-cdna.cuh").read_text()
    Checkout(clone).revert()
    assert git(clone, "diff", "upstream", "HEAD") == ""


@pytest.mark.parametrize(
    ("commit", "error"), [(["--amend", "--no-edit"], "amended or squashed"), (["-m", "Mine"], "a later commit changed")]
)
def test_work_that_is_mixed_into_the_series_is_not_thrown_away(clone, git, arch, state, commit, error):
    apply(clone)
    replace(clone / CONVERT, "dequantize_ternary<", "my_dequantize<")
    git(clone, "commit", "-a", *commit)
    before = state(clone)
    assert apply(clone).state == "current"
    with pytest.raises(InputError, match=error):
        apply(clone, archs=[arch])
    with pytest.raises(InputError, match=error):
        Checkout(clone).revert()
    assert state(clone) == before


@pytest.mark.parametrize("through_git_am", [False, True])
def test_an_amend_that_only_moves_lines_is_not_thrown_away(clone, git, state, tmp_path, through_git_am, monkeypatch):
    if through_git_am:
        git(clone, "am", "--ignore-date", *(tmp_path / "out" / name for name in generate(clone, tmp_path / "out")))
    else:
        apply(clone)
    file = clone / "ggml/src/ggml-cuda/ternary/attention-block.cuh"
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    monkeypatch.setitem(GIT_ENVIRONMENT, "GIT_COMMITTER_DATE", "2099-01-01T00:00:00Z")
    git(clone, "commit", "--all", "--amend", "--no-edit")
    before = state(clone)
    with pytest.raises(InputError, match="amended or squashed"):
        apply(clone)
    assert state(clone) == before


def test_an_architecture_of_the_user_can_be_dropped(clone, arch):
    apply(clone, archs=[arch])
    with pytest.raises(InputError, match="--drop-arch hopper: the series has no spec of your own"):
        apply(clone, dropped_archs=["hopper"])
    assert apply(clone, dropped_archs=["MINE"]).state == "replaced"
    assert read_record(clone) == select()


def test_a_folder_of_a_larger_repository_is_not_told_to_start_its_own(git, tmp_path):
    (tmp_path / "vendor/ggml").mkdir(parents=True)
    (tmp_path / "vendor/ggml/CMakeLists.txt").touch()
    git(tmp_path, "init", ".")
    git(tmp_path, "add", ".")
    with pytest.raises(InputError, match="git am --directory"):
        Checkout(tmp_path / "vendor")


def test_a_shallow_clone_of_a_patched_tree(clone, git, tmp_path):
    apply(clone)
    git(tmp_path, "clone", "--depth=1", "--sparse", clone.as_uri(), "shallow")
    git(tmp_path / "shallow", "sparse-checkout", "set", "ggml")
    assert apply(tmp_path / "shallow").state == "current"
    with pytest.raises(InputError, match="git fetch --unshallow"):
        Checkout(tmp_path / "shallow").revert()


def test_uncommitted_work_elsewhere_stays_uncommitted(clone, git, state):
    (clone / "README.md").write_text("staged")
    git(clone, "add", "README.md")
    (clone / "README.md").write_text("and edited")
    (clone / "notes.txt").write_text("untracked")
    before = state(clone)
    apply(clone)
    assert state(clone)[1:] == before[1:]


@pytest.mark.parametrize("path", [CONVERT, ".tq1gen.yaml"], ids=["edited", "untracked and ignored"])
def test_uncommitted_work_in_our_way_is_refused(clone, state, path):
    (clone / ".git/info").mkdir(exist_ok=True)
    (clone / ".git/info/exclude").write_text(".tq1gen.yaml\n")
    (clone / path).write_text("mine")
    before = state(clone)
    with pytest.raises(InputError, match=f"uncommitted changes .*{path}"):
        apply(clone)
    assert (state(clone), (clone / path).read_text()) == (before, "mine")


def test_a_missing_site_modifies_nothing(clone, git, state):
    replace(clone / "ggml/src/ggml-cuda/mmq.cu", "ggml_cuda_should_use_mmq", "renamed")
    git(clone, "commit", "-am", "Rename")
    before = state(clone)
    with pytest.raises(InputError, match=r"mmq\.cu: no definition of ggml_cuda_should_use_mmq"):
        apply(clone)
    assert state(clone) == before


def test_a_case_that_upstream_has_is_not_doubled(clone, git):
    replace(clone / CONVERT, "        case GGML_TYPE_Q4_0:\n", OUR_CASE + "        case GGML_TYPE_Q4_0:\n")
    git(clone, "commit", "-am", "Take the change in")
    assert sum(note.startswith(CONVERT) for note in apply(clone).notes) == 6
    assert (clone / CONVERT).read_text().count(OUR_CASE) == 6


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/master.lock"])
def test_a_failure_halfway_leaves_the_tree_as_it_was(clone, state, lock):
    before = state(clone)
    (clone / ".git" / lock).touch()
    with pytest.raises(GitError, match=lock):
        apply(clone)
    (clone / ".git" / lock).unlink()
    assert state(clone) == before
    assert apply(clone).state == "applied"


def test_ctrl_c_puts_the_files_back(clone, state, monkeypatch):
    real = Repository.git

    def interrupted_before_head_moves(self, *arguments, **options):
        if arguments[0] == "update-ref":
            raise KeyboardInterrupt
        return real(self, *arguments, **options)

    before = state(clone)
    monkeypatch.setattr(Repository, "git", interrupted_before_head_moves)
    with pytest.raises(KeyboardInterrupt):
        apply(clone)
    assert (state(clone), Checkout(clone).status().state) == (before, "unpatched")


def test_the_run_after_a_kill_finishes_the_job(clone, git, state, arch, monkeypatch):
    real = Repository.git

    def dies_before_head_moves(self, *arguments, **options):
        if arguments[0] == "update-ref":
            raise SystemExit
        return real(self, *arguments, **options)

    monkeypatch.setattr(Repository, "git", dies_before_head_moves)
    monkeypatch.setattr("tq1gen.commit.worktree._roll_back", lambda _: None)  # a killed process cleans nothing up
    with pytest.raises(SystemExit):
        apply(clone, archs=[arch])
    monkeypatch.undo()
    # As if git, too, had died: the index not yet written, one file half written and one removed.
    git(clone, "reset", "--quiet")
    (clone / CONVERT).write_bytes((clone / CONVERT).read_bytes()[:4096])
    (clone / "ggml/src/ggml-cuda/mmq.cu").unlink()
    assert Checkout(clone).status().state == "interrupted"
    assert apply(clone).state == "applied"
    assert state(clone)[1:] == ["", "", ""]


def test_git_settings_change_neither_patches_nor_commits(clone, git, tmp_path, monkeypatch):
    patches = generate(clone, tmp_path / "plain")
    apply(clone)
    head = git(clone, "rev-parse", "HEAD")
    Checkout(clone).revert()
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for name in ("pre-commit", "reference-transaction", "post-index-change"):
        (hooks / name).write_text("#!/bin/sh\nexit 1\n")
        (hooks / name).chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f"[core]\nhooksPath = {hooks}\nabbrev = 20\n[commit]\ngpgSign = true\n[user]\nuseConfigOnly = true\n"
        "[diff]\nnoprefix = true\ncontext = 9\n[format]\nsignOff = true\n"
        "[log]\nshowSignature = true\n[color]\nui = always\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert generate(clone, tmp_path / "configured") == patches
    apply(clone)
    assert git(clone, "rev-parse", "HEAD") == head
    assert apply(clone).state == "current"


def test_a_detached_linked_worktree_with_crlf_files_and_spaces(clone, git, tmp_path, state):
    before = state(clone)
    linked = tmp_path / "my tree"
    git(clone, "config", "core.autocrlf", "true")
    git(clone, "worktree", "add", "--detach", linked)
    assert apply(linked).state == "applied"
    assert OUR_CASE.replace("\n", "\r\n").encode() in (linked / CONVERT).read_bytes()
    assert (state(linked)[1], state(clone)) == ("", before)


def test_generate_changes_only_its_own_patches(clone, tmp_path):
    def listing():
        return {path: path.stat().st_mtime_ns for path in clone.rglob("*")}

    folder = tmp_path / "out"
    patches = generate(clone, folder)
    first = folder / min(patches)
    shutil.copy(first, folder / "0099-older.patch")
    (folder / "0001-mine.patch").write_text("mine")
    before = listing()
    assert generate(clone, folder) == {**patches, "0001-mine.patch": b"mine"}
    assert listing() == before
    first.write_text("mine")
    with pytest.raises(InputError, match="did not write this file"):
        generate(clone, folder)


def test_a_record_from_a_newer_tq1gen_is_refused(tmp_path):
    (tmp_path / ".tq1gen.yaml").write_text("version: 3\nsomething: new\n")
    with pytest.raises(InputError, match=r"\.tq1gen\.yaml:1: .*upgrade"):
        read_record(tmp_path)
