"""The SYCL series on the supported trees: alone, beside the CUDA series, and in a fork that has kernels."""

from pathlib import Path

import pytest
from test_trees import OLDER

from tq1gen.commit import Checkout, pinned_tree
from tq1gen.spec import select

GENERATED = Path(__file__).parent.parent / "generated/sycl"
FORMATS = ["tq1_0", "tq2_0", "ptq1_0", "pq2_0"]
SYCL = "ggml/src/ggml-sycl"


def apply(tree, backend, formats=FORMATS):
    checkout = Checkout(tree)
    others = [name for name in FORMATS if name not in formats]
    return checkout.apply(checkout.select(formats, backends=[backend], dropped_formats=others))


def test_generated_is_fresh_and_applies_with_plain_git_am(clone, git, tmp_path):
    Checkout(clone).generate(select(FORMATS, backends=["sycl"]), tmp_path / "fresh")
    fresh, shipped = (
        {p.name: p.read_text() for p in folder.glob("*.patch")} for folder in (tmp_path / "fresh", GENERATED)
    )
    assert shipped == fresh, "see docs/sycl.md for the command that writes generated/sycl"
    git(clone, "am", "--whitespace=error", *sorted(GENERATED.glob("*.patch")))
    assert Checkout(clone).status().state == "current"


@pytest.mark.slow
@pytest.mark.parametrize("release", OLDER, ids=lambda release: release.version)
def test_an_older_tree_takes_it_alone_and_then_with_cuda(release, git, tmp_path):
    git(tmp_path, "clone", "--sparse", pinned_tree(release), ".")
    git(tmp_path, "sparse-checkout", "set", "ggml")
    alone = apply(tmp_path, "sycl").patches
    assert not any(subject.startswith("CUDA") for subject in alone)
    converters = git(tmp_path, "show", f"HEAD:{SYCL}/convert.cpp")
    assert [converters.count(f"case GGML_TYPE_{name.upper()}:") for name in FORMATS] == [2] * 4  # FP16 and FP32
    sycl_alone = git(tmp_path, "rev-parse", f"HEAD:{SYCL}")

    both = apply(tmp_path, "cuda")
    assert both.selection.backends == ("cuda", "sycl")
    assert set(alone) < set(both.patches)
    assert len(set(both.patches)) == len(both.patches)
    assert git(tmp_path, "rev-parse", f"HEAD:{SYCL}") == sycl_alone
    Checkout(tmp_path).revert()
    assert git(tmp_path, "rev-parse", "HEAD") == release.commit


def test_adding_it_leaves_the_cuda_series_and_shares_its_decoders(clone, git):
    cuda = apply(clone, "cuda").patches
    before = git(clone, "rev-parse", "HEAD:ggml/src/ggml-cuda")
    both = apply(clone, "SYCL").patches
    assert [subject.partition(":")[0] for subject in both[len(cuda) :]] == ["SYCL"] * 3
    assert git(clone, "rev-parse", "HEAD:ggml/src/ggml-cuda") == before
    assert len(git(clone, "grep", "-l", "struct base3").splitlines()) == 1


@pytest.fixture
def fork(clone, git):
    """The pin with a converter of its own for TQ2_0."""
    convert = clone / SYCL / "convert.cpp"
    own = "case GGML_TYPE_TQ2_0:\n            return dequantize_row_tq2_0_sycl;\n        case GGML_TYPE_Q2_0:"
    convert.write_text(convert.read_text().replace("case GGML_TYPE_Q2_0:", own))
    git(clone, "commit", "-am", "Add TQ2_0 to SYCL")
    git(clone, "tag", "fork")
    return clone


def test_a_tree_with_the_kernels_gets_only_the_route(fork, git):
    report = apply(fork, "sycl", ["tq2_0"])
    assert "this tree has SYCL kernels for TQ2_0, so the series adds only the FP16 route for it" in report.notes
    changed = git(fork, "diff", "--name-only", "fork", "--", "ggml").split()
    names = ["CMakeLists.txt", "ggml-sycl.cpp", "ternary/fp16-route.cpp", "ternary/fp16-route.hpp"]
    assert changed == [f"{SYCL}/{name}" for name in names]
    assert "ggml_sycl_ternary_supports_op" not in (fork / SYCL / "ggml-sycl.cpp").read_text()


def test_a_tree_with_some_of_the_kernels_gets_the_others(fork):
    patches = apply(fork, "sycl", ["tq1_0", "tq2_0"]).patches
    assert patches[:2] == [
        "SYCL: dequantize, get_rows and mat-vec for TQ1_0",
        "SYCL: FP16 prompt batches for TQ1_0 and TQ2_0",
    ]
    assert "TQ2_0" not in (fork / SYCL / "ternary/support.hpp").read_text()
    assert "dequantize_ternary<GGML_TYPE_TQ2_0>" not in (fork / SYCL / "getrows.cpp").read_text()
