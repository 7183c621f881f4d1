"""The command that explains a model file."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tq1gen.cli import options


def inspect(
    model: Annotated[Path, typer.Argument(metavar="MODEL.gguf", help="A model, or any part of a split one.")],
    formats: options.Formats = None,
    as_json: options.Json = False,
) -> None:
    """Say why a model is slow or does not load, and give the command that makes it fast."""
    from tq1gen.inspect.report import inspect_model
    from tq1gen.inspect.terminal import print_report
    from tq1gen.spec import Format, load_format
    from tq1gen.spec.catalog import DEFAULT_FORMATS, shipped

    own_specs = [name for name in formats or () if name.lower() not in shipped(Format)]
    report = inspect_model(model, list(dict.fromkeys(map(load_format, formats or DEFAULT_FORMATS))), own_specs)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)
