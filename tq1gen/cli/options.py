"""Options that several commands share. Give each the default None, or False for --json."""

from pathlib import Path
from typing import Annotated

import typer

Checkout = Annotated[Path, typer.Argument(metavar="CHECKOUT", help="A llama.cpp checkout.")]
Formats = Annotated[
    list[str] | None,
    typer.Option("--format", metavar="NAME|FILE", help="A block format, shipped or your own. Can repeat."),
]
DroppedFormats = Annotated[
    list[str] | None,
    typer.Option("--drop-format", metavar="NAME", help="Take a format out of the series. Can repeat."),
]
Archs = Annotated[
    list[str] | None,
    typer.Option("--arch", metavar="NAME|FILE", help="A GPU family's tiles, shipped or your own. Can repeat."),
]
DroppedArchs = Annotated[
    list[str] | None,
    typer.Option("--drop-arch", metavar="NAME", help="Take an architecture of your own out of the series. Can repeat."),
]
Backends = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME", help="The backend to patch: cuda, the default, or sycl. Can repeat."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
