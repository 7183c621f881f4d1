"""The dot products of registered types on each instruction set, with any bytes, against NumPy.

NEON needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user, or an Arm host.
"""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tq1gen.codec.blocks import unpack
from tq1gen.codec.windows import windows_of
from tq1gen.render import Renderer
from tq1gen.spec import load_format

HERE = Path(__file__).parent
ROW = 3840 * 2  # whole blocks of each
FORMATS = [
    *map(load_format, ["ptq1_0", "pq2_0", *(str(HERE / f"{name}.yaml") for name in ("t160", "t64", "b96"))]),
    load_format("q1_0").model_copy(update={"name": "signs"}),
    load_format("tq2_0").model_copy(update={"name": "unsigned", "zero_point": 0}),
]
IS_X86 = platform.machine() == "x86_64"
CROSS = ["aarch64-linux-gnu-gcc", "-static"] if IS_X86 else ["cc"]
EMULATOR = ["qemu-aarch64"] if IS_X86 else []
TARGETS = {
    "plain C": (["cc"], []),
    "AVX2": (["cc", "-mavx2", "-mfma", "-mf16c"], []),
    "NEON": (CROSS, EMULATOR),
}


def test_the_shipped_formats_have_simd_and_a_short_block_has_none():
    assert [format.name for format in FORMATS if not windows_of(format)] == ["b96"]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_dot_product_is_that_of_the_unpacked_row(pin, tmp_path, target):
    compiler, emulator = TARGETS[target]
    if not all(map(shutil.which, [compiler[0], *emulator])) or (target == "AVX2" and not IS_X86):
        pytest.skip(f"this machine cannot build and run {target}")
    renderer = Renderer(FORMATS)
    names = {"blocks.h.j2": "ggml-ternary-blocks.h", "cpu-dot.h.j2": "quants-ternary.h"}
    for template, name in (names | {"cpu-simd.h": "quants-ternary-simd.h"}).items():
        (tmp_path / name).write_text(renderer.file(f"register/{template}"))
    structs = "".join(renderer.file("register/struct.j2", format=format) for format in FORMATS)
    each = " ".join(f"DO({format.name}, {format.weights})" for format in FORMATS)
    (tmp_path / "formats.h").write_text(
        f'#include "ggml-quants.h"\n{structs}\n#define ROW {ROW}\n#define EACH_FORMAT(DO) {each}\n'
    )
    includes = ["-I.", *(f"-I{pin}/ggml/{folder}" for folder in ("include", "src", "src/ggml-cpu"))]
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wcast-qual", "-Wno-unused-function", "-Werror"]
    subprocess.run([*compiler, "-O1", *warnings, *includes, HERE / "cpu_dot.c", "-lm"], cwd=tmp_path, check=True)

    # With scales of 1 and 2, every sum is a small integer, so the products are exact in any order.
    rng = np.random.default_rng(0)
    activations = np.zeros(ROW // 32, [("scale", "<f2"), ("quants", "i1", 32)])
    activations["scale"], activations["quants"] = (
        rng.integers(1, 3, ROW // 32),
        rng.integers(-127, 128, (ROW // 32, 32)),
    )
    y = (activations["quants"] * activations["scale"][:, None].astype(float)).ravel()
    data, expected = activations.tobytes(), []
    for format in FORMATS:
        blocks = rng.integers(0, 256, (ROW // format.weights, format.block_bytes), np.uint8)
        blocks[:, format.scale_offset :][:, :2] = rng.integers(1, 3, (len(blocks), 1)).astype("<f2").view(np.uint8)
        data += blocks.tobytes()
        expected.append(unpack(format, blocks).weights().ravel() @ y)
    printed = subprocess.check_output([*emulator, tmp_path / "a.out"], input=data)
    assert list(map(float, printed.split())) == expected
