"""The planner and the decoder template, on geometries other than the shipped ones. TQ1GEN_GEOMETRIES=N compiles N."""

import os
import random
import subprocess

import gguf
import numpy as np
import pytest

from tq1gen.codec.blocks import Unpacked, pack, unpack
from tq1gen.codec.plan import plan_decoder
from tq1gen.render import Renderer
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Format, load_format
from tq1gen.spec.catalog import shipped
from tq1gen.spec.packing import PACKINGS

# One weight at a time, from a table that owes nothing to the planner.
REFERENCE = """
#include "ggml-impl.h"
struct packed {{ uint8_t bytes[{size}]; }};
static void dequantize(const packed * b, float * y, int count) {{
    static const int places[][2] = {{ {places} }};
    ggml_fp16_t d;
    memcpy(&d, b->bytes + {scale_offset}, 2);
    for (int i = 0; i < count; i++) {{
        uint8_t q = b->bytes[places[i][0]];
        for (int n = 0; n < places[i][1]; n++) q = {advance};
        y[i] = (({code}) - {zero_point}) * GGML_FP16_TO_FP32(d);
    }}
}}
"""
ARITHMETIC = {
    "base3": {"advance": "q * 3", "code": "q * 3 >> 8"},
    "bits2": {"advance": "q >> 2", "code": "q & 3"},
    "bits1": {"advance": "q >> 1", "code": "q & 1 ? 2 : 0"},
}


def geometry(packing, shapes, *, scale_first=False, zero_point=1, memory_order=None):
    """A format with these (bytes, digits, repeat) runs, each in a field of its own. It borrows a name that ggml has."""
    fields = [{"name": f"f{i}", "bytes": shapes[i][0] * shapes[i][2]} for i in memory_order or range(len(shapes))]
    fields.insert(0 if scale_first else len(fields), {"name": "d", "scale": "f16"})
    runs = [
        {"field": f"f{i}", "offset": 0, "bytes": size, "digits": digits, "repeat": repeat}
        for i, (size, digits, repeat) in enumerate(shapes)
    ]
    weights = sum(size * digits * repeat for size, digits, repeat in shapes)
    return Format(name="tq1_0", weights=weights, packing=packing, zero_point=zero_point, fields=fields, runs=runs)


def random_geometry(seed):
    rng = random.Random(seed)
    packing, most_digits = [("base3", 5), ("bits2", 4), ("bits1", 8)][seed % 3]
    while True:
        left, shapes = rng.choice([32, 64, 96, 128, 128, 160, 256, 256, 512]), []
        while left:
            size, digits = rng.choice([1, 2, 3, 4, 8, 8, 16, 16, 32]), rng.choice([most_digits, 4, rng.randint(1, 3)])
            repeat = min(rng.choice([1, 1, 2, 4]), left // (size * digits))
            if repeat:
                shapes.append((size, digits, repeat))
                left -= size * digits * repeat
        if sum(size * repeat for size, _, repeat in shapes) % 2 == 0:
            order = rng.sample(range(len(shapes)), len(shapes))
            options = {"scale_first": rng.random() < 0.5, "zero_point": rng.randint(0, 2), "memory_order": order}
            return geometry(packing, shapes, **options)


def places_of(block_format):
    return [
        (block_format.field_offset(run.field) + run.offset + repeat * run.bytes + byte, digit)
        for run in block_format.runs
        for repeat in range(run.repeat)
        for digit in range(run.digits)
        for byte in range(run.bytes)
    ]


def yielded(loads):
    words = sorted(word for load in loads for word in zip(load.outputs, load.groups, strict=True))
    assert [output for output, _ in words] == list(range(len(words)))
    return [place for _, group in words for place in group]


COMPILED = [
    geometry("base3", [(8, 5, 2), (4, 4, 1)], scale_first=True),
    geometry("base3", [(16, 5, 1), (8, 5, 1), (2, 4, 1)]),
    geometry("bits2", [(8, 4, 2), (1, 4, 8)]),
    geometry("bits1", [(16, 8, 1), (1, 8, 4), (2, 8, 1), (1, 4, 4)]),
    *map(random_geometry, range(int(os.environ.get("TQ1GEN_GEOMETRIES", "9")))),
]


@pytest.mark.parametrize(
    ("name", "ordered", "permuted"),
    [
        ("tq1_0", "word word word halves", "permuted permuted permuted byte"),
        ("tq2_0", "word word word word", "word word word word"),
        ("ptq1_0", "word halves halves halves", "permuted tail"),
        ("pq2_0", "byte " * 8, "word word"),
        ("q2_0", "byte " * 4, "word"),
        ("q1_0", "nibble " * 8, "word"),
    ],
)
def test_a_shipped_format_gets_the_cheap_loads(name, ordered, permuted):
    plan = plan_decoder(load_format(name))
    assert [load.kind for load in plan.ordered] == ordered.split()
    assert [load.kind for load in plan.permuted] == permuted.split()


@pytest.mark.parametrize("seed", range(200))
def test_a_plan_yields_each_weight_where_it_says(seed):
    block_format = random_geometry(seed)
    plan, places = plan_decoder(block_format), places_of(block_format)
    assert [span.place(i) for span in plan.spans for i in range(span.first, span.end)] == places
    assert yielded(plan.ordered) == places
    permuted = yielded(plan.permuted)
    assert sorted(plan.positions) == list(range(block_format.weights))
    assert [permuted[position] for position in plan.positions] == places


def test_the_compiled_geometries_use_every_load_of_each_packing():
    used = {
        (block_format.packing, load.kind)
        for block_format in COMPILED
        for load in (*plan_decoder(block_format).ordered, *plan_decoder(block_format).permuted)
    }
    common = {(packing, kind) for packing in PACKINGS for kind in ("word", "halves", "byte", "scattered")}
    assert used == common | {("base3", "permuted"), ("base3", "tail"), ("bits1", "nibble")}


@pytest.mark.slow
@pytest.mark.parametrize("block_format", COMPILED)
def test_the_generated_decoders_equal_a_plain_reference(block_format, pin, tmp_path):
    for template, name in [("formats/formats.cuh.j2", "formats.cuh"), ("formats/packing.cuh", "packing.cuh")]:
        (tmp_path / name).write_text(Renderer([block_format]).file(template))
    reference = REFERENCE.format(
        size=block_format.block_bytes,
        scale_offset=block_format.scale_offset,
        zero_point=block_format.zero_point,
        **ARITHMETIC[block_format.packing],
        places=", ".join(f"{{{byte}, {digit}}}" for byte, digit in places_of(block_format)),
    )
    (tmp_path / "reference.h").write_text(reference)
    names = [f"-DTYPE={block_format.ggml_type}", "-DBLOCK=packed", "-DDEQUANTIZE=dequantize"]
    includes = ["-I.", f"-I{pin}/ggml/include", f"-I{pin}/ggml/src", "-include", "reference.h"]
    command = ["c++", "-std=c++17", "-O1", "-fno-strict-aliasing", *names, *includes, TEMPLATES / "verify/decoder.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)

    result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("seed", range(30))
def test_numpy_unpacks_as_the_manual_says_and_packs_it_back(seed):
    block_format = random_geometry(seed)
    blocks = np.random.default_rng(seed).integers(0, 256, (300, block_format.block_bytes), np.uint8)
    offsets, digits = np.array(places_of(block_format)).T
    q = blocks[:, offsets].astype(int)
    codes = {"base3": q * 3**digits % 256 * 3 >> 8, "bits2": q >> 2 * digits & 3, "bits1": 2 * (q >> digits & 1)}
    values, scales = unpack(block_format, blocks)
    assert np.array_equal(values, codes[block_format.packing] - block_format.zero_point)
    assert scales.tobytes() == blocks[:, block_format.scale_offset :][:, :2].tobytes()

    again = unpack(block_format, pack(block_format, values, scales))
    assert np.array_equal(again.values, values)
    assert again.scales.tobytes() == scales.tobytes()


@pytest.mark.parametrize("name", ["ptq1_0", "pq2_0", "q2_0", "q1_0"])
def test_numpy_reads_and_writes_the_example_of_a_spec(name):
    block_format = load_format(name)
    [example] = block_format.examples
    unpacked = unpack(block_format, np.frombuffer(example.data, np.uint8)[None])
    assert tuple(unpacked.weights()[0]) == example.weights
    assert pack(block_format, *unpacked).tobytes() == example.data


@pytest.mark.parametrize("name", ["tq1_0", "tq2_0"])
def test_numpy_packs_as_the_gguf_package_does(name):
    values = np.random.default_rng(0).integers(-1, 2, (50, 256), np.int8)
    scales = np.linspace(0.01, 3, 50, dtype=np.float16)
    expected = gguf.quantize(Unpacked(values, scales).weights(), gguf.GGMLQuantizationType[name.upper()])
    assert np.array_equal(pack(load_format(name), values, scales), expected)


def test_only_a_decoder_with_many_loads_is_given_more_registers():
    assert all(plan.is_lean and plan.is_orderly for plan in map(plan_decoder, map(load_format, shipped(Format))))
    runs = [
        {"field": "qs", "offset": 0, "bytes": 1, "digits": 5, "repeat": 51},
        {"field": "qs", "offset": 51, "bytes": 1, "digits": 1},
    ]
    fields = [{"name": "d", "scale": "f16"}, {"name": "qs", "bytes": 52}]
    consecutive = Format.model_validate(
        {"name": "t", "weights": 256, "packing": "base3", "zero_point": 1, "fields": fields, "runs": runs}
    )
    assert not plan_decoder(consecutive).is_lean
    assert not plan_decoder(consecutive).is_orderly


@pytest.mark.parametrize("run_bytes", [1, 3, 6, 16, 48])
def test_a_format_with_the_bytes_of_tq1_0_gets_its_decoder(run_bytes):
    """With other numbers for the words, the decode kernel can spill registers."""
    runs = [
        {"field": "qs", "offset": 0, "bytes": run_bytes, "digits": 5, "repeat": 48 // run_bytes},
        {"field": "qh", "offset": 0, "bytes": 4, "digits": 4},
    ]
    fields = [{"name": "qs", "bytes": 48}, {"name": "qh", "bytes": 4}, {"name": "d", "scale": "f16"}]
    other = Format.model_validate(
        {"name": "t", "weights": 256, "packing": "base3", "zero_point": 1, "fields": fields, "runs": runs}
    )
    ours, theirs = plan_decoder(load_format("tq1_0")), plan_decoder(other)
    assert theirs.permuted == ours.permuted
    assert theirs.positions != ours.positions
