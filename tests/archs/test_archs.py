"""Architecture specs: which GPU gets whose tiles, and which tiles are refused."""

import re
import subprocess
from pathlib import Path

import pytest

from tq1gen.backends.cuda.toolkit import Toolkit
from tq1gen.build.machine import find_tool
from tq1gen.commit import Checkout
from tq1gen.commit.record import parse_record
from tq1gen.errors import InputError
from tq1gen.spec import default_archs, load_arch, select

SOURCES = "ggml/src/ggml-cuda"
SMALL = "rows: 32, threads: 64, occupancy: 1"

# As tq1gen 0.1.0 wrote it, for a user who had changed both of the specs that it shipped.
FIRST_RECORD = """\
version: 1
backends: [cuda]
formats: [tq1_0]
archs:
- name: ampere
  provenance: mine
  mmq:
    table: ampere
    tiles:
    - {tokens: [64], rows: 64, threads: 128, occupancy: 2, stream_k: true, fallback: true}
    - {tokens: [64], rows: 64, threads: 128, occupancy: 2, stream_k: true, fallback: false}
- name: hopper
  provenance: mine
  compute_capability: {min: 900, max: 900}
  decode: {slots: 5, slots_in_flight: 2, round_slots: 8, round_sums: 32, max_tokens: 8, max_activations: 65536,
    max_ids_per_expert: 2}
  prefill: {tokens: [16, 128], max_splits: 8, step_cycles: 690, step_cycles_per_token: 7, tile_cycles_per_token: 36,
    split_cycles: 3500, split_cycles_per_token: 12}
"""


@pytest.fixture
def spec(tmp_path):
    def spec(name="mine", *, first=None, last=None, table=None, tile=SMALL, tokens=64):
        lines = [
            f"name: {name}",
            "provenance: a guess",
            f"compute_capability: {{min: {first}, max: {last or first}}}" if first else "",
            "mmq:",
            f"  table: {table}" if table else "",
            "  tiles:",
            f"    - {{tokens: [{tokens}], {tile}, fallback: true}}",
            f"    - {{tokens: [{tokens}], {tile}}}",
        ]
        (tmp_path / f"{name}.yaml").write_text("\n".join(lines))
        return str(tmp_path / f"{name}.yaml")

    return spec


def families_of(selection, capability):
    return [
        arch
        for arch in selection.ranked_archs
        if arch.compute_capability and arch.compute_capability.min <= capability <= arch.compute_capability.max
    ]


@pytest.mark.parametrize("capability", [600, 610, 700, 720, 750, 800, 860, 870, 890, 900, 1000, 1100, 1200, 1210])
def test_each_nvidia_gpu_has_one_shipped_family(capability):
    (family,) = families_of(select(), capability)
    assert family.mmq.table is None
    assert bool(family.decode) == (capability >= 800)


@pytest.mark.parametrize(
    ("capability", "name"), [(880, "ampere"), (1070, "blackwell_gb100"), (1220, "blackwell"), (2000, "blackwell")]
)
def test_a_later_gpu_gets_the_fast_path_of_the_family_before_it(capability, name):
    (family,) = families_of(select(), capability)
    assert family.name == name
    assert family.decode and family.prefill


def test_each_table_for_amd_has_a_shipped_spec(pin):
    tables = set(re.findall(r"get_config_(gcn|[cr]dna\w*)", (pin / SOURCES / "mmq.cuh").read_text()))
    assert {arch.mmq.table.replace("-", "_") for arch in default_archs() if arch.mmq.table} == tables


def test_shipped_specs_say_where_their_numbers_come_from():
    assert all(re.match("measured|carried over", arch.provenance) for arch in default_archs())


def test_a_spec_of_the_user_comes_before_the_shipped_one_around_it(spec):
    selection = select(archs=[spec("orin", first=870)])
    assert [arch.name for arch in families_of(selection, 870)] == ["orin", "ampere"]
    assert [arch.name for arch in families_of(selection, 860)] == ["ampere"]


@pytest.mark.parametrize(
    ("keys", "error"), [({"table": "cdna"}, "both fill the MMQ table `cdna`"), ({"first": 900}, "both cover")]
)
def test_two_specs_of_the_user_must_not_clash(spec, keys, error):
    with pytest.raises(InputError, match=error):
        select(archs=[spec("one", **keys), spec("two", **keys)])


def test_a_record_of_the_first_release_keeps_its_tiles(clone):
    notes = Checkout(clone).apply(parse_record(FIRST_RECORD.encode())).notes
    assert any(
        note.startswith("your `ampere` replaces the shipped spec and has no decode or prefill") for note in notes
    )
    assert "CASE(GGML_TYPE_TQ1_0, 128, 2, 64,  64," in (clone / SOURCES / "mmq-config-ampere.cuh").read_text()
    families = re.findall(r"\{ // (\w+)", (clone / SOURCES / "ternary/portable/mmq-families.cuh").read_text())
    assert families == ["pascal", "pascal_gp100"]  # the others would hide the user's table
    assert re.search(r"// hopper\s+tiles.slots += 5;", (clone / SOURCES / "ternary/tiles.cuh").read_text())


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        (
            {"first": 610, "tokens": 128, "tile": "rows: 128, threads: 256, occupancy: 1"},
            "610: it needs 128 x 293 + 128 x 148 + 0 = 56448 bytes of shared memory, but a block may have 49152",
        ),
        (
            {"first": 800, "last": 870, "tokens": 128, "tile": "rows: 128, threads: 256, occupancy: 2"},
            "860: it needs 128 x 304 + 128 x 148 + 0 = 57856 bytes of shared memory, so 2 blocks need 115712",
        ),
        (
            {"first": 900, "tokens": 128, "tile": "rows: 128, threads: 256, occupancy: 3"},
            "128 x 128 / 256 + 24 = 88 registers, but may have min(65536 / (3 x 256), 255) = 85",
        ),
        (
            {"first": 700, "tokens": 16, "tile": "rows: 32, threads: 512, occupancy: 5"},
            "5 blocks x 512 = 2560 threads, but 2048",
        ),
        ({"first": 900, "tile": "rows: 64, threads: 256, occupancy: 1"}, "it needs 128 threads, not 256"),
        ({"first": 700, "tokens": 8, "tile": "rows: 64, threads: 512, occupancy: 1"}, "share the tokens evenly"),
        (
            {"table": "pascal-dp4a", "tokens": 128, "tile": "rows: 128, threads: 256, occupancy: 1"},
            "fits no GPU of its table: it needs 128 x 293",
        ),
    ],
)
def test_a_tile_that_cannot_fit_is_refused_with_the_arithmetic(spec, keys, error):
    with pytest.raises(InputError, match=rf"mine\.yaml:7: an MMQ tile of .*{re.escape(error)}"):
        load_arch(spec(**keys))


def test_a_new_gpu_is_judged_like_the_one_before_it_unless_it_gives_its_limits(spec):
    path = Path(spec(first=1300, tokens=128, tile="rows: 128, threads: 256, occupancy: 2"))
    with pytest.raises(InputError, match="there are 102400"):
        load_arch(str(path))
    path.write_text(path.read_text() + "\nlimits: {block_memory: 227, memory: 228}")
    assert load_arch(str(path)).limits.memory == 228


def test_a_record_with_such_a_tile_opens_but_does_not_generate(pin, tmp_path):
    recorded = parse_record(
        FIRST_RECORD.replace("rows: 64, threads: 128, occupancy: 2", "rows: 128, threads: 256, occupancy: 8").encode()
    )
    with pytest.raises(InputError, match=r"architecture `ampere`: .* fits no GPU .* --arch"):
        Checkout(pin).generate(recorded, tmp_path)
    assert load_arch("ampere") in select(archs=["ampere"], recorded=recorded).ranked_archs


def test_a_tree_without_the_selectors_sites_keeps_the_rest_of_the_series(clone, git):
    header = clone / SOURCES / "mmq.cuh"
    header.write_text(header.read_text().replace("#ifdef GGML_USE_HIP", "#if defined(GGML_USE_HIP)"))
    git(clone, "commit", "-am", "Respell a condition")
    notes = Checkout(clone).apply(select()).notes
    assert sum(note.startswith('left out "CUDA: MMQ tiles for each GPU family') for note in notes) == 1
    assert "mmq_has_family" not in header.read_text()
    assert "GGML_TYPE_TQ1_0" in (clone / SOURCES / "mmq-config-ampere.cuh").read_text()


def test_a_width_that_the_kernel_of_a_table_cannot_take_is_refused(spec, pin, tmp_path):
    narrow = spec(table="cdna", tokens=8, tile="rows: 64, threads: 256, occupancy: 1")
    with pytest.raises(InputError, match="takes a multiple of 16 tokens, not 8"):
        Checkout(pin).generate(select(archs=[narrow]), tmp_path / "out")


def test_tiles_must_say_where_they_run(spec):
    with pytest.raises(InputError, match="`mmq` needs `compute_capability` or a `table`"):
        load_arch(spec())


@pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")
def test_host_and_device_give_one_family_its_rows_and_leave_the_others(spec, clone, tmp_path):
    Checkout(clone).apply(select(archs=[spec("ada", first=890)]))
    toolkit = Toolkit.find()
    wheels = toolkit.settings(clone).get("CMAKE_CUDA_STANDARD_INCLUDE_DIRECTORIES", "").split(";")
    includes = [f"-I{path}" for path in (clone / SOURCES, clone / "ggml/src", clone / "ggml/include", *wheels) if path]
    targets = [f"-gencode=arch=compute_{number},code=compute_{number}" for number in (86, 89)]
    source, program = Path(__file__).with_name("selector.cu"), tmp_path / "selector"
    unused = "-Xlinker=--unresolved-symbols=ignore-all"
    subprocess.run([toolkit.nvcc, "-std=c++17", "-O1", *includes, *targets, unused, source, "-o", program], check=True)
    rows = subprocess.run([program, "860", "890", "900"], capture_output=True, text=True, check=True).stdout
    assert rows.split() == ["128", "128", "32", "128", "128", "128"]
