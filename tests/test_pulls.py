"""A patched checkout follows upstream, also where the pull conflicts with the series."""

import pytest
from small_tree import CONVERT, replace
from test_trees import OLDER

from tq1gen.commit import Checkout, pinned_tree
from tq1gen.errors import InputError
from tq1gen.spec import select

NEWER, OLDEST = OLDER
MMQ = "ggml/src/ggml-cuda/mmq.cuh"


@pytest.fixture
def fork(git, tmp_path):
    """The oldest tree, with the next release as one commit on the branch `upstream`.

    That release changes lines next to ours, takes some of ours in, and renames a table.
    """
    git(tmp_path, "clone", "--sparse", pinned_tree(OLDEST), ".")
    git(tmp_path, "sparse-checkout", "set", "docs", "ggml", "gguf-py", "include", "src", "tests", "tools/quantize")
    (tmp_path / ".git/objects/info/alternates").write_bytes(bytes(pinned_tree(NEWER) / ".git/objects"))
    next_release = git(tmp_path, "commit-tree", "-p", "HEAD", "-m", "Next", f"{NEWER.commit}^{{tree}}")
    git(tmp_path, "branch", "upstream", next_release)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("pull", [("merge", "-Xtheirs"), ("rebase", "-Xours")], ids=["merge", "rebase"])
def test_one_apply_follows_a_pull_that_kept_upstreams_side(fork, git, pull):
    (fork / MMQ).write_text((fork / MMQ).read_text().replace("#pragma once\n", "#pragma once // mine\n"))
    git(fork, "commit", "-am", "Mine")
    Checkout(fork).apply(select())
    git(fork, *pull, "upstream")
    assert Checkout(fork).apply(select()).state == "replaced"
    assert Checkout(fork).status().state == "current"
    Checkout(fork).revert()
    assert git(fork, "diff", "--numstat", "upstream", "HEAD") == f"1\t1\t{MMQ}"


@pytest.mark.slow
def test_a_line_of_the_user_in_a_rebased_commit_of_ours_is_not_dropped(fork, git):
    Checkout(fork).apply(select())
    git(fork, "rebase", "-Xours", "upstream")
    (fork / "README.md").write_text((fork / "README.md").read_text().replace("\n", "\n\n", 1))
    git(fork, "commit", "--all", "--amend", "--no-edit")
    with pytest.raises(InputError, match="amended or squashed"):
        Checkout(fork).revert()


def test_a_line_that_the_user_added_in_a_merge_stays(small, git):
    git(small, "branch", "upstream", git(small, "commit-tree", "-p", "HEAD", "-m", "Next", "HEAD^{tree}"))
    Checkout(small).apply(select())
    git(small, "merge", "--no-commit", "upstream")
    (small / CONVERT).write_text((small / CONVERT).read_text() + "// mine\n")
    git(small, "commit", "--all", "--no-edit")
    Checkout(small).revert()
    assert git(small, "diff", "--numstat", "upstream", "HEAD") == f"1\t0\t{CONVERT}"


def test_a_passage_that_the_user_removed_is_not_put_down_to_a_conflict(small, git):
    git(small, "switch", "-c", "upstream")
    (small / CONVERT).write_text((small / CONVERT).read_text() + "// theirs\n")
    git(small, "commit", "-am", "Next")
    git(small, "switch", "-")
    Checkout(small).apply(select())
    replace(small / CONVERT, '#include "ternary/kernel.cuh"\n', "")
    git(small, "commit", "-am", "Mine")
    git(small, "merge", "upstream")
    with pytest.raises(InputError, match="changed later"):
        Checkout(small).apply(select())
