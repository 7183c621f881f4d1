"""The command line. Commands import their stages when they run, so that `--help` is instant."""

import os
import sys
from typing import Annotated

import typer

from tq1gen import host
from tq1gen.cli import bench, build, convert, inspect, patching, serve, tune, verify
from tq1gen.errors import describe_failure

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

app.command()(serve.serve)
app.command()(patching.generate)
app.command()(patching.apply)
app.command()(patching.status)
app.command()(patching.revert)
app.command()(build.build)
app.command()(verify.verify)
app.command()(bench.bench)
app.command()(tune.tune)
app.command()(inspect.inspect)
app.command()(convert.convert)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tq1gen {version('tq1gen')}")
        raise typer.Exit


@app.callback()
def _take_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Generates, applies, builds and proves CUDA kernels for llama.cpp's ternary types."""


def main() -> None:
    host.print_in_utf8()
    try:
        app(prog_name="tq1gen")
    except Exception as error:
        if os.environ.get("TQ1GEN_TRACEBACK"):
            raise
        print(describe_failure(error), file=sys.stderr)
        sys.exit(2)
