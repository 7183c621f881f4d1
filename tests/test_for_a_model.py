"""`--for MODEL.gguf`, and a tree that has come to define one of our types under an id of its own."""

import json
import re
import shlex
import subprocess
import sys

import gguf
import numpy as np
import pytest
from small_tree import CONVERT
from typer.testing import CliRunner

from tq1gen.cli import app
from tq1gen.commit import Checkout, read_record
from tq1gen.errors import InputError
from tq1gen.inspect.needs import model_needs
from tq1gen.spec import DEFAULT_FORMATS, load_format, select

I2_S, Q2_0, PTQ1_0, FREE_ID = 36, 42, 143, 44


def write_model(path, type_id, size):
    """One matrix of 256 weights."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("blk.0.ffn_up.weight", np.zeros(size, np.int8), raw_shape=(1, 256), raw_dtype=type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tq1gen(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def test_the_formats_of_a_model_are_added_to_the_series(small, tmp_path):
    model = write_model(tmp_path / "q2_0.gguf", Q2_0, 72)
    assert tq1gen("apply", small, "--for", model)["formats"] == [*DEFAULT_FORMATS, "q2_0"]
    assert tq1gen("apply", small, "--for", model)["state"] == "current"
    tq1gen("apply", small, "--drop-format", "ptq1_0")
    tq1gen("apply", small, "--for", write_model(tmp_path / "ptq1_0.gguf", PTQ1_0, 56))
    assert "GGML_TYPE_PTQ1_0" in (small / CONVERT).read_text()
    with pytest.raises(InputError, match="--drop-format q2_0: another option adds"):
        tq1gen("apply", small, "--for", model, "--drop-format", "q2_0")


def test_a_spec_of_the_users_own_is_not_replaced_by_the_shipped_one(tmp_path):
    mine = load_format("ptq1_0").model_copy(update={"file_type": 99})
    assert model_needs(write_model(tmp_path / "model.gguf", PTQ1_0, 56), [mine]).missing_formats == []


@pytest.mark.parametrize(("type_id", "size", "error"), [(I2_S, 96, "tq1gen convert"), (999, 64, "no type 999")])
def test_a_model_that_no_series_loads_is_refused_before_anything_is_cloned(tmp_path, monkeypatch, type_id, size, error):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=error):
        tq1gen("apply", "--for", write_model(tmp_path / "model.gguf", type_id, size))
    assert [path.name for path in tmp_path.iterdir()] == ["model.gguf"]


def test_a_tree_with_another_id_keeps_its_type_and_files_are_led_to_it(clone, git, tmp_path):
    # Upstream's own PTQ1_0: our registration under another id, without the headers that mark it as ours.
    (tmp_path / "theirs.yaml").write_text(f"{{name: ptq1_0, extends: ptq1_0, type_id: {FREE_ID}}}")
    Checkout(clone).generate(select([str(tmp_path / "theirs.yaml")]), tmp_path / "series")
    [registration] = (tmp_path / "series").glob("*-ggml-add-PTQ1_0.patch")
    parts = [f"--include=ggml/{path}" for path in ("include/ggml.h", "src/ggml-common.h")]
    git(clone, "apply", *parts, registration)
    traits = clone / "ggml/src/ggml.c"
    entry = "[GGML_TYPE_PTQ1_0] = { .blck_size = QK_PTQ1_0 },\n    [GGML_TYPE_TQ2_0] = {"
    traits.write_text(traits.read_text().replace("[GGML_TYPE_TQ2_0] = {", entry))
    git(clone, "commit", "-am", "Add PTQ1_0")

    report = tq1gen("apply", clone)
    assert (report["lost"], sum(f"with the id {FREE_ID}" in note for note in report["notes"])) == ([], 1)
    ids = dict(re.findall(r"GGML_TYPE_(P\w+_0) += (\d+)", (clone / "ggml/include/ggml.h").read_text()))
    assert ids == {"PTQ1_0": str(FREE_ID), "PQ2_0": "142"}
    assert "GGML_TYPE_PTQ1_0" in (clone / CONVERT).read_text()
    assert [format.type_id for format in read_record(clone).formats if format.name == "ptq1_0"] == [FREE_ID]

    with pytest.raises(InputError, match=f"under the id {PTQ1_0}, but this tree has it under {FREE_ID}") as refusal:
        tq1gen("apply", clone, "--for", write_model(tmp_path / "model.gguf", PTQ1_0, 56))
    remedy = str(refusal.value).splitlines()[-1].replace("tq1gen", f"{shlex.quote(sys.executable)} -m tq1gen", 1)
    subprocess.run(remedy, shell=True, cwd=tmp_path, check=True)
    converted = tmp_path / f"model-{FREE_ID}.gguf"
    assert tq1gen("apply", clone, "--for", converted)["state"] == "current"
    tq1gen("convert", converted, tmp_path / "back.gguf", "--format", tmp_path / "theirs.yaml", "--to", "ptq1_0")
    assert [total["id"] for total in tq1gen("inspect", tmp_path / "back.gguf")["types"]] == [PTQ1_0]
