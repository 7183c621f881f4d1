import re

import pytest

from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.spec import change_formats, default_archs, load_arch, load_format, load_series, select

FORMAT = """\
name: tq1_0
weights: 256
packing: base3
zero_point: 1
fields:
  - {name: qs, bytes: 48}
  - {name: qh, bytes: 4}
  - {name: d, scale: f16}
runs:
  - {field: qs, offset: 0, bytes: 32, digits: 5}
  - {field: qs, offset: 32, bytes: 16, digits: 5}
  - {field: qh, offset: 0, bytes: 4, digits: 4}
"""

ARCH = """\
name: mine
provenance: a guess
compute_capability: {min: 5000, max: 5090}
mmq:
  table: cdna
  tiles:
    - {tokens: [8, 16], rows: 64, threads: 128, occupancy: 2, fallback: true}
    - {tokens: [32], rows: 64, threads: 128, occupancy: 2}
"""

ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 10)
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="mine.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


def test_the_layout_follows_from_the_fields():
    format = load_format("TQ1_0")
    assert (format.ggml_type, format.block_bytes, format.scale_offset) == ("GGML_TYPE_TQ1_0", 54, 52)
    assert format.field_offset("qh") == 48


def test_shipped_specs_carry_the_names_of_their_files():
    for folder, load in [("formats", load_format), ("archs", load_arch), ("series", load_series)]:
        for path in (SPECS / folder).glob("*.yaml"):
            assert load(path.stem).name == path.stem


@pytest.mark.parametrize(
    "variant",
    [FORMAT.encode("utf-8-sig"), FORMAT.encode("utf-16"), FORMAT.replace("\n", "\r\n"), FORMAT.replace("tq1", "TQ1")],
    ids=["bom", "utf-16", "crlf", "capitals"],
)
def test_the_way_a_file_was_saved_makes_no_difference(write, variant):
    assert load_format(write(variant)) == load_format("tq1_0")


def test_swapped_runs_are_a_valid_geometry(write):
    *head, first, second, third = FORMAT.splitlines(keepends=True)
    assert [run.offset for run in load_format(write("".join([*head, second, first, third]))).runs] == [32, 0, 0]


def test_a_repeated_run_covers_consecutive_bytes(write):
    text = FORMAT.replace("bytes: 32, digits: 5", "bytes: 16, digits: 5, repeat: 2")
    assert load_format(write(text)).runs[0].repeat == 2


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("zero_point: 1", "zero_point: 1\ncolour: red", ":5: unknown key `colour`"),
        ("zero_point: 1", "zero_point: 1\nweights: 128", ":5: duplicate key `weights`"),
        ("zero_point: 1\n", "", ":1: missing key `zero_point`"),
        ("name: tq1_0", "name: 'a; b'", ":1: `name` is 'a; b', which is not a C identifier"),
        ("name: tq1_0", 'name: "a\\n"', ":1: `name` is 'a\\n', which is not a C identifier"),
        ("weights: 256", "weights: 100", ":2: `weights`"),
        ("weights: 256", "weights: 2026-13-01", ":2: not a valid timestamp"),
        ("base3", "base4", ":3: `packing`"),
        ("offset: 32", "offset: 30", ":11: the run overlaps an earlier one at byte 30 of `qs`"),
        ("offset: 32", "offset: 33", ":11: the run needs 49 bytes of `qs`, which has 48"),
        ("offset: 32, bytes: 16", "offset: 34, bytes: 14", ":9: the runs leave a gap at byte 32 of `qs`"),
        ("digits: 4", "digits: 6", ":12: 6 digits, but a base3 byte holds at most 5"),
        ("digits: 4", "digits: 3", ":9: the runs cover 252 weights, but a block has 256"),
        ("field: qh", "field: d", ":12: there is no field of bytes named `d`"),
        ("name: qh", "name: qs", ":7: two fields are named `qs`"),
        ("scale: f16", "bytes: 2", ":5: a block has exactly one f16 scale"),
        ("scale: f16", "scale: f16, bytes: 2", ":8: field `d` needs either `bytes` or `scale`"),
        ("qh, bytes: 4", "qh, bytes: 3", ":8: the scale is at byte 51"),
        ("scale: f16}", "scale: f16}\n  - {name: x, bytes: 1}", ":5: the block has 55 bytes"),
        ("packing: base3", "packing: [base3", ":4: while parsing a flow sequence"),
    ],
)
def test_a_wrong_format_is_refused_with_its_line(write, old, new, error):
    with pytest.raises(InputError, match=re.escape(f"mine.yaml{error}")):
        load_format(write(FORMAT.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("[32]", "[12]", ":8: `tokens`"),
        ("[8, 16]", "[8, 8]", ":7: a second tile for 8 tokens"),
        ("threads: 128", "threads: 1024", ":7: `threads`"),
        (", fallback: true", "", ":6: llama.cpp needs tiles with `fallback: true`"),
        ("min: 5000", "min: 90", ":3: compute capabilities count in hundreds"),
        ("min: 5000", "min: 6000", ":3: `min` is 6000, above `max`"),
    ],
)
def test_a_wrong_architecture_is_refused_with_its_line(write, old, new, error):
    with pytest.raises(InputError, match=re.escape(f"mine.yaml{error}")):
        load_arch(write(ARCH.replace(old, new)))


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("", "a YAML mapping"),
        (b"name: \xff\xfe", "not UTF-8"),
        ("#" * 1_000_001, "larger than 1 MB"),
        (ALIAS_BOMB, "too many for a spec"),
        ("a: &a [*a]", "too many for a spec"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: !!python/name:os.getcwd", "could not determine a constructor"),
    ],
    ids=["empty", "binary", "huge", "alias bomb", "cycle", "deep", "python tag"],
)
def test_a_file_that_is_no_spec_is_refused(write, content, error):
    with pytest.raises(InputError, match=rf"mine.yaml:\d+: .*{error}"):
        load_format(write(content))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"tq9_0: no such file.*tq1_0"):
        select(formats=["tq9_0"])
    with pytest.raises(InputError, match=r"metal: no such backend.*cuda"):
        select(backends=["metal"])


def test_an_architecture_file_adds_or_replaces_by_name(write):
    added = select(archs=[write(ARCH)])
    assert set(added.archs) == {*default_archs(), load_arch(write(ARCH))}
    replaced = select(archs=[write(ARCH.replace("mine", "ampere"))])
    assert [arch.name for arch in replaced.archs] == [arch.name for arch in default_archs()]
    assert load_arch("ampere") not in replaced.archs
    assert select(archs=["ampere"], recorded=replaced) == select()


def test_two_different_specs_with_one_name_are_refused(write):
    with pytest.raises(InputError, match="also named `tq1_0`"):
        select(formats=["tq1_0", write(FORMAT.replace("zero_point: 1", "zero_point: 0"))])


def names(selection):
    return [format.name for format in selection.formats]


def test_formats_add_up_and_can_be_dropped(write):
    mine = write(FORMAT.replace("tq1_0", "mine"))
    assert names(select()) == ["tq1_0", "tq2_0", "ptq1_0", "pq2_0"]
    assert change_formats(select(), ["PTQ1_0"]) == select()
    assert names(change_formats(select(["tq2_0"]), [mine])) == ["tq2_0", "mine"]
    fewer = change_formats(select(), dropped=["TQ1_0"])
    assert names(fewer) == ["tq2_0", "ptq1_0", "pq2_0"]
    assert change_formats(fewer, dropped=["tq1_0"]) == fewer
    assert change_formats(fewer, ["tq1_0"]) == select()


def test_a_format_file_replaces_the_one_of_its_name_until_the_name_is_given(write):
    replaced = change_formats(select(), [write(FORMAT.replace("zero_point: 1", "zero_point: 0"))])
    assert (names(replaced), replaced.formats[0].zero_point) == (names(select()), 0)
    assert change_formats(replaced, ["tq1_0"]) == select()


@pytest.mark.parametrize(
    ("added", "dropped", "error"),
    [([], ["tq9_0"], "no such format. It has tq1_0"), (["pq2_0"], ["pq2_0"], "only one"), ([], ["tq1_0"], "revert")],
)
def test_a_drop_that_makes_no_sense_is_refused(added, dropped, error):
    with pytest.raises(InputError, match=error):
        change_formats(select(["tq1_0"]), added, dropped)


@pytest.mark.parametrize("limit", ["max_attention_cells: 0", "decode: {max_attention_cells: 0}"])
def test_the_limit_of_attention_is_read_from_its_place_in_either_release(write, limit):
    mine = load_arch(write(f"{{name: hopper, provenance: mine, extends: hopper, {limit}}}"))
    assert mine == load_arch("hopper").model_copy(update={"provenance": "mine", "max_attention_cells": 0})


def test_an_architecture_extends_another_key_by_key(write):
    hopper = load_arch("hopper")
    write("{name: base, provenance: a guess, extends: Hopper, prefill: {max_splits: 3}}", "base.yaml")
    mine = load_arch(write("{name: hopper, provenance: tuned, extends: base.yaml, decode: null}"))
    prefill = hopper.prefill.model_copy(update={"max_splits": 3})
    assert mine == hopper.model_copy(update={"provenance": "tuned", "decode": None, "prefill": prefill})


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("provenance: x\nextends: hoper", r"mine\.yaml:3: .*hoper: no such file.*hopper"),
        ("provenance: x\nextends: mine.yaml", r"mine\.yaml:3: `extends` leads in a circle"),
        ("provenance: x\nextends: [hopper]", r"mine\.yaml:3: `extends` is the name"),
        ("provenance: x\nextends: hopper\nprefill:\n  max_splits: 99", r"mine\.yaml:5: `max_splits`"),
        ("extends: hopper", "missing key `provenance`"),
    ],
)
def test_a_wrong_extension_is_refused_with_its_line(write, keys, error):
    with pytest.raises(InputError, match=error):
        load_arch(write(f"name: mine\n{keys}\n"))
