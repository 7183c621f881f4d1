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
    """Say which tensors run on the GPU with and without the series, and why."""
    from tq1gen.inspect.report import inspect_model
    from tq1gen.inspect.terminal import print_report
    from tq1gen.spec import load_format
    from tq1gen.spec.catalog import DEFAULT_FORMATS

    report = inspect_model(model, list(dict.fromkeys(map(load_format, formats or DEFAULT_FORMATS))))
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        print_report(report)
