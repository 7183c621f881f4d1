import json
import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator

from tq1gen.resources import SPECS
from tq1gen.spec import Arch, Format
from tq1gen.spec.catalog import shipped

SCHEMAS = SPECS / "schemas"


def faults(model, document):
    schema = json.loads((SCHEMAS / f"{model.__name__.lower()}.json").read_text())
    Draft202012Validator.check_schema(schema)
    return [error.message for error in Draft202012Validator(schema).iter_errors(document)]


def test_the_committed_schemas_are_fresh(tmp_path):
    subprocess.run([sys.executable, "-m", "tq1gen.spec.schema", tmp_path], check=True, capture_output=True)
    fresh, committed = ({path.name: path.read_text() for path in folder.iterdir()} for folder in (tmp_path, SCHEMAS))
    assert committed == fresh, "run `python -m tq1gen.spec.schema specs/schemas`"


@pytest.mark.parametrize(("model", "name"), [(model, name) for model in (Format, Arch) for name in shipped(model)])
def test_shipped_specs_are_valid(model, name):
    assert faults(model, yaml.safe_load(shipped(model)[name].read_text())) == []


@pytest.mark.parametrize(
    ("model", "name", "change", "message"),
    [
        (Format, "tq1_0", {"wieghts": 256}, "'wieghts' was unexpected"),
        (Format, "tq1_0", {"packing": "base4"}, "is not one of"),
        (Format, "tq1_0", {"name": "tq-1"}, "does not match"),
        (Arch, "hopper", {"compute_capability": {"min": 900}}, "'max' is a required property"),
    ],
)
def test_mistakes_are_flagged(model, name, change, message):
    (fault,) = faults(model, yaml.safe_load(shipped(model)[name].read_text()) | change)
    assert message in fault
