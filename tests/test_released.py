"""Checkouts that earlier releases patched upgrade and revert.

Each file in released/ is what that release's `generate` wrote for the tree and the series of small_tree.py, given a
format and an architecture of the user's own. They are never written again.
"""

from pathlib import Path

import pytest
from small_tree import apply

from tq1gen.commit import Checkout, read_record

RELEASES = sorted(Path(__file__).with_name("released").glob("*.mbox"))


@pytest.mark.parametrize("upgrades", [False, True], ids=["revert", "upgrade"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_series_of_an_earlier_release(small, git, release, upgrades):
    base = git(small, "rev-parse", "HEAD")
    git(small, "am", release)
    recorded = read_record(small)
    assert [format.zero_point for format in recorded.formats] == [0]
    assert (recorded.ranked_archs[0].name, recorded.ranked_archs[0].provenance) == ("hopper", "tuned by the user")
    if upgrades:
        assert Checkout(small).status().state == "outdated"
        assert apply(small).state == "replaced"
        assert (read_record(small), Checkout(small).status().state) == (recorded, "current")
    assert Checkout(small).revert().state == "reverted"
    assert (git(small, "rev-parse", "HEAD"), git(small, "status", "--porcelain")) == (base, "")
