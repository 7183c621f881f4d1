"""What a choice of formats makes of a tree: what is registered, refused or noted. Nothing is built."""

import re
from pathlib import Path

import pytest

from tq1gen.commit import Checkout
from tq1gen.edit.tree_types import formats_to_register
from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.spec import load_format, select
from tq1gen.spec.format import BlockField

HERE = Path(__file__).parent
FORK_TYPES = ["ptq1_0", "pq2_0"]


def read(tree):
    paths = ["ggml/include/ggml.h", "ggml/src/ggml-common.h", "ggml/src/ggml.c", "include/llama.h"]
    return {path: (tree / path).read_bytes() for path in paths}


def changed(name, /, **keys):
    return load_format(name).model_copy(update=keys)


def test_only_the_types_that_the_tree_lacks_are_registered(pin):
    formats = select(["tq1_0", "ptq1_0", "tq2_0", "pq2_0"]).formats
    assert [format.name for format in formats_to_register(read(pin), formats)] == FORK_TYPES


@pytest.mark.parametrize(
    ("formats", "error"),
    [
        ([changed("pq2_0", type_id=None)], "does not define the type PQ2_0. Give its spec a `type_id`"),
        ([changed("pq2_0", type_id=42)], "`type_id` 42 of pq2_0 is taken by GGML_TYPE_Q2_0"),
        ([changed("pq2_0", type_id=36)], "`type_id` 36 of pq2_0 is taken by the removed GGML_TYPE_IQ4_NL_4_4"),
        ([changed("pq2_0", type_id=1024)], "`type_id` 1024 of pq2_0 is not below 1024"),
        ([changed("pq2_0", file_type=37)], "`file_type` 37 of pq2_0 is taken by LLAMA_FTYPE_MOSTLY_TQ2_0"),
        ([changed("pq2_0"), changed("ptq1_0", type_id=142)], "`type_id` 142 of ptq1_0 is taken by the format pq2_0"),
        ([changed("pq2_0"), changed("ptq1_0", type_id=141)], "`file_type` 141 of ptq1_0 is taken by the format pq2_0"),
        ([changed("pq2_0", name="tq2_0")], "block_tq2_0 has 256 weights, but the spec's has 128"),
        ([changed("tq2_0", name="tq1_0")], "block_tq1_0 has 54 bytes, but the spec's has 66"),
        (
            [changed("tq2_0", fields=load_format("tq2_0").fields[::-1])],
            "has its scale at byte 64, but the spec's has its scale at byte 0",
        ),
        ([changed("tq2_0", name="q8_k")], "no ternary block_q8_k"),
        ([changed("pq2_0", name="count")], "no ternary block_count"),
        ([changed("pq2_0", name="q4_1")], "no ternary block_q4_1"),
        ([changed("pq2_0", name="k")], "QK_K is taken"),
        ([changed("pq2_0", name="q4_k_m")], "LLAMA_FTYPE_MOSTLY_Q4_K_M is taken"),
        ([changed("pq2_0", fields=(BlockField(name="short", scale="f16"),))], "the field `short` is a keyword"),
    ],
)
def test_a_format_that_clashes_with_the_tree_is_refused(pin, formats, error):
    with pytest.raises(InputError, match=re.escape(error)):
        formats_to_register(read(pin), formats)


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("block: b3 44", "block: b3", ":16: the example has 27 bytes, but a block has 28"),
        ("block: b3 44", "block: 0xb3 44", ":16: `block` must be bytes in hexadecimal"),
        ("weights: [", "weights: [0,", ":17: the example has 129 weights, but a block has 128"),
    ],
)
def test_a_wrong_example_is_refused_with_its_line(tmp_path, right, wrong, error):
    (tmp_path / "mine.yaml").write_text((SPECS / "formats/ptq1_0.yaml").read_text().replace(right, wrong))
    with pytest.raises(InputError, match=re.escape(f"mine.yaml{error}")):
        load_format(str(tmp_path / "mine.yaml"))


def test_the_id_after_the_last_is_free(pin):
    assert formats_to_register(read(pin), [changed("pq2_0", type_id=44)])


def test_a_fork_that_defines_the_types_gets_only_the_kernels(clone, git, tmp_path):
    Checkout(clone).generate(select(FORK_TYPES), tmp_path / "series")
    [registration] = (tmp_path / "series").glob("*-ggml-add-PTQ1_0-and-PQ2_0.patch")
    git(clone, "sparse-checkout", "disable")
    git(clone, "apply", "--index", "--exclude=.tq1gen.yaml", registration)
    git(clone, "commit", "--quiet", "-m", "Add the fork's types")
    fork = git(clone, "rev-parse", "HEAD")

    Checkout(clone).apply(select(FORK_TYPES))
    touched = git(clone, "diff", "--name-only", fork).split()
    assert "ggml/src/ggml-cuda/template-instances/mmq-instance-pq2_0.cu" in touched
    assert not [path for path in touched if re.match(r"ggml/(include|src/ggml-(common|cpu|quants))|gguf-py", path)]
    assert "ggml_backend_knows_ternary_types" in (clone / "ggml/src/ggml-cuda/ggml-cuda.cu").read_text()
    with pytest.raises(InputError, match="t64 cannot join those"):
        Checkout(clone).apply(select([*FORK_TYPES, str(HERE / "t64.yaml")]))


def test_a_geometry_for_the_portable_path_says_why(pin, tmp_path):
    report = Checkout(pin).generate(select(["tq1_0", str(HERE / "t32.yaml"), str(HERE / "t160.yaml")]), tmp_path)
    notes = "\n".join(report.notes)
    assert re.findall(r"(\w+) gets only the portable path: .* and it has (\d+)", notes) == [
        ("t32", "32"),
        ("t160", "160"),
    ]
    assert re.findall(r"(\w+) is converted for cuBLAS", notes) == ["t160"]

    def types_in(subject):
        [patch] = tmp_path.glob(f"*{subject}*.patch")
        return set(re.findall(r"(?m)^\+.*?\bGGML_TYPE_(TQ1_0|T32|T160)\b", patch.read_text()))

    assert types_in("MMVQ") == {"TQ1_0", "T32", "T160"}
    assert types_in("MMQ-for") == {"TQ1_0", "T32"}
    assert types_in("describe-products") == {"TQ1_0"}


def test_rotated_models_are_refused_only_by_a_tree_without_the_rotation(clone, git, tmp_path):
    Checkout(clone).generate(select(), tmp_path / "with")
    assert not list((tmp_path / "with").glob("*rotated*"))

    git(clone, "sparse-checkout", "add", "src")
    for name in ("llama-arch.cpp", "llama-model.cpp"):
        source = clone / "src" / name
        source.write_bytes(source.read_bytes().replace(b"prism.hadamard", b"other") + b"// TODO: prism.hadamard\n")
    git(clone, "commit", "--quiet", "-am", "Lose the rotation")
    Checkout(clone).apply(select())
    assert 'key.rfind("prism.hadamard.", 0) == 0' in (clone / "src/llama-model-loader.cpp").read_text()
