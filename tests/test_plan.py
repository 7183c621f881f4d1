"""The planner and the decoder template, on geometries other than the shipped one."""

import random
import subprocess

import pytest

from tq1gen.plan import plan_decoder
from tq1gen.render import Renderer
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Format, load_format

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
        for (int n = 0; n < places[i][1]; n++) q = {base3} ? q * 3 : q >> 2;
        y[i] = (({base3} ? q * 3 >> 8 : q & 3) - {zero_point}) * GGML_FP16_TO_FP32(d);
    }}
}}
"""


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
    packing, most_digits = rng.choice([("base3", 5), ("bits2", 4)])
    while True:
        left, shapes = rng.choice([32, 64, 128, 256]), []
        while left:
            size, digits = rng.choice([1, 2, 3, 4, 8, 16, 16, 32]), rng.choice([most_digits, 4, rng.randint(1, 3)])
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


def test_tq1_0_loads_each_packed_byte_once():
    plan = plan_decoder(load_format("tq1_0"))
    assert [(load.kind, load.offset) for load in plan.ordered] == [
        ("word", 0),
        ("word", 16),
        ("word", 32),
        ("stacked", 48),
    ]
    assert [load.kind for load in plan.permuted] == ["permuted", "permuted", "permuted", "byte"]


@pytest.mark.parametrize("seed", range(200))
def test_a_plan_fills_every_word_once_and_permutes_the_weights(seed):
    block_format = random_geometry(seed)
    plan = plan_decoder(block_format)
    for loads in (plan.ordered, plan.permuted):
        outputs = [output for load in loads for output in load.outputs if output is not None]
        assert sorted(outputs) == list(range(block_format.weights // 16))
    assert sorted(plan.positions) == list(range(block_format.weights))
    assert [span.place(i) for span in plan.spans for i in range(span.first, span.end)] == places_of(block_format)


@pytest.mark.parametrize(
    "block_format",
    [
        pytest.param(geometry("bits2", [(32, 4, 2)]), id="wide-2-bit"),
        pytest.param(geometry("bits2", [(1, 4, 32)], scale_first=True), id="bytewise-2-bit"),
        pytest.param(geometry("base3", [(16, 5, 1), (8, 5, 1), (2, 4, 1)]), id="narrow-base-3"),
        *(pytest.param(random_geometry(seed), id=f"random-{seed}") for seed in range(8)),
    ],
)
def test_the_generated_decoders_equal_a_plain_reference(block_format, pin, tmp_path):
    for template, name in [("cuda/formats.cuh.j2", "formats.cuh"), ("cuda/packing.cuh", "packing.cuh")]:
        (tmp_path / name).write_text(Renderer([block_format]).file(template))
    reference = REFERENCE.format(
        size=block_format.block_bytes,
        scale_offset=block_format.scale_offset,
        zero_point=block_format.zero_point,
        base3=int(block_format.packing == "base3"),
        places=", ".join(f"{{{byte}, {digit}}}" for byte, digit in places_of(block_format)),
    )
    (tmp_path / "reference.h").write_text(reference)
    names = [f"-DTYPE={block_format.ggml_type}", "-DBLOCK=packed", "-DDEQUANTIZE=dequantize"]
    includes = ["-I.", f"-I{pin}/ggml/include", f"-I{pin}/ggml/src", "-include", "reference.h"]
    command = ["c++", "-std=c++17", "-O1", "-fno-strict-aliasing", *names, *includes, TEMPLATES / "verify/decoder.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)

    result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
