"""The decoder rung, with the host's real compiler."""

import pytest
import yaml

from tq1gen.resources import SPECS


def test_the_shipped_decoder_equals_ggml(tq1gen, patched):
    result = tq1gen("verify", patched, "--rung", "decoder")
    assert result.returncode == 0, result.stdout
    assert "tq1_0: equals ggml for all 256 values of each of 54 bytes" in result.stdout


def test_the_decoders_of_types_that_have_upstream_kernels_equal_ggml(tq1gen, clone):
    assert tq1gen("apply", clone, "--format", "q2_0", "--format", "q1_0").returncode == 0
    result = tq1gen("verify", clone, "--rung", "decoder")
    assert result.returncode == 0, result.stdout
    for name, weights in [("q2_0", 64), ("q1_0", 128)]:
        assert f"{name}: equals ggml for all 256 values of each of 18 bytes" in result.stdout
        assert f"{name} example 1: ggml gives its {weights} weights" in result.stdout


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1)])
def test_a_spec_with_two_runs_swapped_fails(tq1gen, clone, tmp_path, order):
    spec = yaml.safe_load((SPECS / "formats/tq1_0.yaml").read_text())
    spec["runs"] = [spec["runs"][index] for index in order]
    (tmp_path / "swapped.yaml").write_text(yaml.safe_dump(spec))
    assert tq1gen("apply", clone, "--format", "swapped.yaml").returncode == 0

    result = tq1gen("verify", clone, "--rung", "decoder")
    assert result.returncode == 1
    assert "but ggml makes it" in result.stdout


@pytest.mark.parametrize(
    ("decoder", "right", "wrong"),
    [
        ("decode", "3 * prefixes(w, n)", "2 * prefixes(w, n)"),
        ("decode_permuted", "pairs >> 16", "pairs >> 12"),
    ],
)
def test_it_is_the_checkouts_own_files_that_are_tested(tq1gen, patched, decoder, right, wrong):
    packing = patched / "ggml/src/ggml-cuda/ternary/formats/packing.cuh"
    assert right in packing.read_text()
    packing.write_text(packing.read_text().replace(right, wrong))

    result = tq1gen("verify", patched, "--rung", "decoder")
    assert result.returncode == 1
    assert f"error: {decoder}() makes weight" in result.stdout


def test_an_unpatched_tree_fails(tq1gen, clone):
    result = tq1gen("verify", clone, "--json")
    assert (result.returncode, result.report["failed"]) == (1, ["series"])
    assert "passed" not in [rung["status"] for rung in result.report["rungs"].values()]
