"""The life of a series in a git repository. test_trees.py has the shipped series on the real llama.cpp."""

import shutil

import pytest
from small_tree import (
    CONVERT,
    GIT_ENVIRONMENT,
    NEIGHBOUR,
    OUR_CASE,
    OUR_FOLDER,
    apply,
    generate,
    replace,
)

from tq1gen.commit import Checkout, read_record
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
