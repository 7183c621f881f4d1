"""The shipped series on the pin, on older releases and on trees that have been rearranged."""

import dataclasses
import re
import subprocess
from pathlib import Path

import clang_format
import pytest
from small_tree import snapshot

from tq1gen.commit import Checkout, pinned_tree
from tq1gen.commit.pin import Release
from tq1gen.errors import InputError
from tq1gen.spec import select

GENERATED = Path(__file__).parent.parent / "generated"
OLDER = [
    Release(
        "0.3.36",
        "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e",
        "0c1e57098bba43ac29e6e3b677cdceebdd22334f",
    ),
    Release(
        "0.3.35",
        "1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12",
        "4df29be4f4c3673f428170fda944a5b19f743bb8",
    ),
]
TOO_OLD = Release(
    "0.3.34",
    "d849d286d808284f1d3ec1bd6875572430d29d1f9574a010232caa4e9cef0e35",
    "e3546c7948e3af463d0b401e6421d5a4c2faf565",
)


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.patch")}


def test_generated_is_fresh(pin, tmp_path):
    assert Checkout(pin).generate(select(), tmp_path).lost == []
    assert contents(GENERATED) == contents(tmp_path), "run `tq1gen generate -o generated`"


def test_generated_applies_with_plain_git_am(clone, git):
    git(clone, "am", "--whitespace=error", *sorted(GENERATED.glob("*.patch")))
    assert Checkout(clone).status().state == "current"


@pytest.mark.parametrize("parts", [["ggml"], []], ids=["ggml alone", "llama.cpp"])
def test_an_archive_takes_the_series_and_comes_back_byte_for_byte(pin, git, tmp_path, parts):
    git(pin, "archive", "--prefix=tree/", "--output", tmp_path / "tree.tar", "HEAD", *parts)
    subprocess.run(["tar", "--extract", "--file=tree.tar"], cwd=tmp_path, check=True)
    tree = tmp_path / "tree"
    before = snapshot(tree)
    report = Checkout(tree).apply(select())
    assert (report.state, report.lost) == ("applied", [])
    assert "GGML_TYPE_PTQ1_0" in (tree / "ggml/src/ggml-cuda/mmvq.cu").read_text()
    assert Checkout(tree).revert().state == "reverted"
    assert snapshot(tree) == before


@pytest.mark.slow
@pytest.mark.parametrize("release", OLDER, ids=lambda release: release.version)
def test_an_older_tree_takes_the_series(release, git, tmp_path):
    git(tmp_path, "clone", "--sparse", pinned_tree(release), ".")
    git(tmp_path, "sparse-checkout", "set", "ggml", "tests")
    assert Checkout(tmp_path).apply(select()).lost == []
    tests = (tmp_path / "tests/test-backend-ops.cpp").read_text(encoding="utf-8")
    for name in ("all_types", "base_types"):
        assert tests.partition(f"{name}[] = {{")[2].partition("};")[0].count("\n    GGML_TYPE_TQ1_0,") == 1
    for table in tmp_path.glob("ggml/src/ggml-cuda/mmq-config-*.cuh"):
        assert ("GGML_TYPE_TQ1_0" in table.read_text()) == ("GGML_TYPE_Q2_0" in table.read_text())
    lends_devices = "dev_other" in git(tmp_path, "show", "HEAD:src/llama-context.cpp")
    assert ("llama_ternary_offloads_input(" in git(tmp_path, "show", "HEAD:src/llama-model.cpp")) == lends_devices
    Checkout(tmp_path).revert()
    assert git(tmp_path, "rev-parse", "HEAD") == release.commit


@pytest.mark.slow
def test_a_tree_from_before_the_mmq_tables_is_refused(tmp_path):
    with pytest.raises(InputError, match="too old"):
        Checkout(pinned_tree(TOO_OLD)).generate(select(), tmp_path)


def test_a_type_that_the_tree_does_not_define_is_refused(pin, tmp_path):
    selection = select()
    unknown = dataclasses.replace(selection, formats=(selection.formats[0].model_copy(update={"name": "tq9_0"}),))
    with pytest.raises(InputError, match="does not define the type TQ9_0"):
        Checkout(pin).generate(unknown, tmp_path)


def test_a_reformatted_tree_gets_the_same_edits(clone, git):
    names = ["common.cuh", "convert.cu", "getrows.cu", "mmq.cu", "mmq.cuh", "mmvq.cu", "mmq-config-cdna.cuh"]
    files = [clone / "ggml/src/ggml-cuda" / name for name in names]
    style = "--style={BasedOnStyle: GNU, SortIncludes: Never, ReflowComments: Never, BreakStringLiterals: false}"

    def patched_tokens():
        Checkout(clone).apply(select())
        tokens = ["".join(file.read_text().replace("\\\n", "").split()) for file in files]
        Checkout(clone).revert()
        return tokens

    expected = patched_tokens()
    subprocess.run([clang_format.get_executable("clang-format"), style, "-i", *files], check=True)
    git(clone, "commit", "-am", "Reformat")
    assert patched_tokens() == expected


def test_reordered_cases_and_a_new_type_beside_ours_get_the_same_edits(clone, git):
    files = [
        clone / "ggml/src/ggml-cuda" / name for name in ("convert.cu", "getrows.cu", "mmq.cu", "mmq.cuh", "mmvq.cu")
    ]

    def added_lines():
        base = git(clone, "rev-parse", "HEAD")
        Checkout(clone).apply(select())
        diff = git(clone, "diff", "--unified=0", base, "HEAD", "--", *files).splitlines()
        texts = [file.read_text() for file in files]
        Checkout(clone).revert()
        return sorted(line.strip() for line in diff if line[0] in "+-"), texts

    expected, _ = added_lines()
    # A case is its label and the lines that are indented further.
    pair = re.compile(
        r"(^( +)case GGML_TYPE_Q1_0:.*\n(?:\2 .*\n)*)(\2case GGML_TYPE_Q2_0:.*\n(?:\2 .*\n)*)", re.MULTILINE
    )

    def swap(match):
        first, second = match[1], match[3]
        is_shared = first.strip().endswith(":") and not second.strip().endswith(":")
        return match[0] if is_shared else second + first.replace("Q1_0", "NEW") + first

    for file in files:
        text = pair.sub(swap, file.read_text())
        assert "GGML_TYPE_NEW" in text
        file.write_text(text)
    git(clone, "commit", "-am", "Reorder the cases and add a type")
    lines, texts = added_lines()
    assert lines == expected
    for text in texts:  # ours still follow Q2_0's, and so share a body only where that does
        assert set(re.findall(r"case GGML_TYPE_(\w+):(?:(?!case )(?s:.))*case GGML_TYPE_TQ1_0:", text)) == {"Q2_0"}
