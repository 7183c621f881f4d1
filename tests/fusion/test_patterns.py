"""Which nodes the fusions take. The engine's matching is host code, so this needs nvcc but no GPU."""

import re
import subprocess
from pathlib import Path

import pytest

from tq1gen.build.machine import find_tool, in_wheels
from tq1gen.commit.repository import Files, Repository
from tq1gen.edit import make_changes
from tq1gen.spec import load_series, select

pytestmark = pytest.mark.skipif(not find_tool("nvcc"), reason="needs nvcc")

FUSIONS = "ggml/src/ggml-cuda/ternary/fusions"
GUIDE = Path(__file__).parents[2] / "docs/add-a-fusion.md"
QKV = "MUL_MAT MUL_MAT MUL_MAT"
EXPECTED = {
    "gathered": "RMS_NORM MUL MUL_MAT MUL_MAT | NEG | ABS",
    "other type": "RMS_NORM | MUL | MUL_MAT | NEG | MUL_MAT | ABS",
    "intermediate is an output": "RMS_NORM | MUL | MUL_MAT MUL_MAT | NEG | ABS",
    "weights are trained": "RMS_NORM | MUL | MUL_MAT MUL_MAT | NEG | ABS",
    "input changes in place": "NEG | MUL_MAT | SCALE | MUL_MAT",
    "rotated": "RMS_NORM MUL MUL MUL_MAT MUL_MAT | NEG",
    "ReLU squared": "MUL_MAT RELU SQR MUL_MAT MUL",
    "attention": f"{QKV} | ROPE ROPE SET_ROWS SET_ROWS FLASH_ATTN_EXT",
    "quantized cache": f"{QKV} | ROPE MUL_MAT ROPE MUL_MAT SET_ROWS MUL_MAT SET_ROWS FLASH_ATTN_EXT MUL_MAT",
    "new parameter of ROPE": f"{QKV} | ROPE | ROPE SET_ROWS SET_ROWS | FLASH_ATTN_EXT",
    "new parameter of attention": f"{QKV} | ROPE ROPE SET_ROWS SET_ROWS | FLASH_ATTN_EXT",
    "new operand of attention": f"{QKV} | ROPE ROPE SET_ROWS SET_ROWS | FLASH_ATTN_EXT",
    "guide": "MUL_MAT | RELU SQR",
    "result on its own residual": "MUL_MAT MUL_MAT ADD",
    "result on another's residual": "MUL_MAT | MUL_MAT ADD",
}


def test_the_fusions_take_what_is_safe_and_nothing_else(pin, cpu_ggml, clone, tmp_path):
    repository = Repository(pin)
    changes = make_changes(Files(repository, repository.head()), select(["tq1_0"]), [load_series("cuda")])[0]
    files = {path: data for change in changes for path, data in change.files.items()}
    files[f"{FUSIONS}/relu-squared.cu"] = re.search(r"(?s)```cuda\n(.*?)```", GUIDE.read_text())[1].encode()
    for path, data in files.items():
        (clone / path).parent.mkdir(parents=True, exist_ok=True)
        (clone / path).write_bytes(data)

    names = ["products", "heads", "attention", "relu-squared"]
    table = "".join(f"TERNARY_FUSION({name.replace('-', '_')}_fusion)\n" for name in names)
    (tmp_path / "fusion-table.inc").write_text(table)
    sources = [Path(__file__).with_name("patterns.cu"), *(clone / FUSIONS / f"{name}.cu" for name in names)]
    (tmp_path / "all.cu").write_text("".join(f'#include "{source}"\n' for source in sources))

    cublas = [header.parent for header in in_wheels("include/cublas_v2.h")]
    includes = [f"-I{folder}" for folder in (tmp_path, clone / "ggml/src", clone / "ggml/include", *cublas)]
    options = ["-std=c++17", "-extended-lambda", "-arch=compute_75", "-code=compute_75", "-shared", "-Xcompiler=-fPIC"]
    ggml = [f"-L{cpu_ggml}", "-lggml-base", f"-Xlinker=-rpath={cpu_ggml}"]
    library = tmp_path / "libpatterns.so"
    subprocess.run([find_tool("nvcc"), *options, *includes, tmp_path / "all.cu", *ggml, "-o", library], check=True)
    # No launcher runs, so what they call may stay undefined, which only a library allows.
    subprocess.run(["c++", library, "-Wl,--allow-shlib-undefined", "-o", tmp_path / "patterns"], check=True)

    printed = subprocess.run([tmp_path / "patterns"], capture_output=True, text=True, check=True).stdout
    assert dict(line.split(": ") for line in printed.splitlines()) == EXPECTED
