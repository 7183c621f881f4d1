"""Trees in which upstream has changed what the series relies on. Each must work, or be refused with the cause."""

import re

import pytest

from tq1gen.commit import Checkout
from tq1gen.edit.questions import struct_members, tree_has
from tq1gen.errors import InputError
from tq1gen.spec import select

SOURCES = "ggml/src/ggml-cuda"
OURS = "ternary/**/*"


@pytest.fixture
def apply_after(clone, git):
    """Commits these substitutions in a file of the backend, applies the series and returns its notes."""

    def apply_after(name, *substitutions, formats=()):
        file = clone / SOURCES / name
        data = file.read_bytes()
        for old, new in substitutions:
            data, count = re.subn(old, new, data)
            assert count
        file.write_bytes(data)
        git(clone, "commit", "-am", "Move on")
        return "\n".join(Checkout(clone).apply(select(formats)).notes)

    return apply_after


def read(clone, pattern):
    """The backend's files that match, with single spaces for all white space."""
    files = [file for file in sorted((clone / SOURCES).glob(pattern)) if file.is_file()]
    assert files
    return " ".join(word for file in files for word in file.read_text(errors="replace").split())


def test_a_new_fusion_member_is_declined(clone, apply_after):
    apply_after("common.cuh", (rb"(struct ggml_cuda_mm_fusion_args_\w+ {)", rb"\1 const void * residual = nullptr;"))
    assert "fused.residual != none.residual" in read(clone, OURS)
    assert "fusion.residual != none.residual" in read(clone, OURS)


def test_mmvq_takes_its_ratio_from_traits_that_the_tree_has(clone, apply_after):
    traits = rb"struct ggml_cuda_type_traits<GGML_TYPE_TQ2_0> { static constexpr int qk = 256, qi = 16; };"
    apply_after("common.cuh", (rb"(struct ggml_cuda_type_traits<GGML_TYPE_Q4_0>)", traits + rb"\ntemplate<>\n\1"))
    assert read(clone, "common.cuh").count("traits<GGML_TYPE_TQ2_0>") == 1
    assert "return ggml_ternary::vec_dot_ratio<GGML_TYPE_TQ2_0>;" in read(clone, "mmvq.cu")
    assert "vec_dot_ratio = ggml_cuda_type_traits<type>::qi /" in read(clone, OURS)


def test_mmq_code_of_the_tree_gets_none_of_our_rows(clone, apply_after):
    own = (rb"extern DECL_MMQ_CASE\(GGML_TYPE_Q2_0\);", rb"\g<0>\nextern DECL_MMQ_CASE(GGML_TYPE_TQ2_0);")
    assert "tq2_0 keeps the MMQ code" in apply_after("mmq.cuh", own, formats=["tq2_0"])
    assert "TQ2_0" not in read(clone, "mmq-config-ampere.cuh")
    assert "ternary" not in read(clone, "mmq.cuh")
    assert "int loaded_arch()" in read(clone, "ternary-arch.cu")  # the tensor-core kernels need it


def test_family_rows_give_way_to_a_kernel_with_other_warps(clone, apply_after):
    notes = apply_after("mmq-config-ampere.cuh", (rb"GGML_TYPE_Q2_0, 256,", rb"GGML_TYPE_Q2_0, 128,"))
    assert "takes 128 threads, not 256" in notes
    assert "ggml_ternary::mmq_get_config" not in read(clone, "mmq.cuh")
    assert "GGML_TYPE_TQ1_0, 128, 1, 128," in read(clone, "mmq-config-ampere.cuh")


def test_a_fusion_whose_text_would_not_compile_is_left_out(clone, apply_after):
    notes = apply_after("ggml-cuda.cu", (rb"\bis_concurrent_event_active\b", rb"streams"))
    assert "no `is_concurrent_event_active` in ggml_cuda_graph_evaluate_and_capture" in notes
    assert notes.count("it comes with") >= 2
    assert Checkout(clone).status().state == "incomplete"
    assert "ternary_fusions" not in read(clone, "ggml-cuda.cu")


def test_a_required_edit_whose_text_would_not_compile_is_refused(apply_after):
    with pytest.raises(InputError, match=r"mmvq\.cu: no `row0` in mul_mat_vec_q\."):
        apply_after("mmvq.cu", (rb"\brow0\b", rb"first_row"))


def test_edits_for_speed_do_not_hold_up_the_rest(clone, apply_after):
    notes = apply_after(
        "mmvq.cu",
        (rb"blocks_per_iter_1warp", rb"warp_blocks"),
        (rb"has_ids && ncols_dst > 1", rb"ncols_dst > 1 && has_ids"),
    )
    assert notes.count("left out an edit that only adds speed") == 2
    assert "blocks_per_iter_1warp" not in read(clone, "mmvq.cu")
    assert "nrows_x % ggml_ternary::MMVQ_ROWS" in read(clone, "mmvq.cu")


def test_a_respelled_declaration_keeps_the_fusions(clone, apply_after):
    assert "left out" not in apply_after("ggml-cuda.cu", (rb"int nodes_to_skip =", rb"const int fused ="))
    assert "continue; } const int fused =" in read(clone, "ggml-cuda.cu")


def test_a_comment_in_latin_1_stays(clone, apply_after):
    apply_after("mmq.cu", (rb"case GGML_TYPE_Q2_0:", b"\\g<0> // caf\xe9"))
    assert b"caf\xe9" in (clone / SOURCES / "mmq.cu").read_bytes()
    assert "mul_mat_q_case<GGML_TYPE_TQ1_0," in read(clone, "mmq.cu")


def test_a_tree_that_has_the_whole_series_gets_only_the_record(clone, git):
    Checkout(clone).apply(select())
    git(clone, "rm", ".tq1gen.yaml")
    git(clone, "commit", "-m", "Take the series in")
    upstream = git(clone, "rev-parse", "HEAD")
    assert Checkout(clone).apply(select()).state == "applied"
    assert git(clone, "diff", "--name-only", upstream) == ".tq1gen.yaml"
    assert Checkout(clone).status().state == "current"
    Checkout(clone).revert()
    assert git(clone, "rev-parse", "HEAD") == upstream


def test_comments_are_not_what_a_tree_has():
    tree = {"a.cpp": b'// TODO: prism.hadamard\n/* other */ auto key = "other.key";'}
    assert [tree_has(tree, "a.cpp", tokens) for tokens in ("", "prism.hadamard", "other")] == [True, False, True]


def test_the_members_of_a_struct_are_its_data():
    code = b"struct s; struct s { const int * a = nullptr, b; float c[2]; bool empty() const; /* int d; */ };"
    assert struct_members({"a.h": code}, "a.h", "s") == ["a", "b", "c"]
