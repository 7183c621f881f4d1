import re

import pytest

from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.spec import default_archs, load_arch, load_format, load_series, select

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
