"""The command line. Commands import their stages when they run, so that `--help` is instant."""

import sys

import typer

from tq1gen.cli import bench, build, inspect, series, tune, verify
from tq1gen.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.info.help = "Generates, applies, builds and proves CUDA kernels for llama.cpp's ternary types."

app.command()(series.generate)
app.command()(series.apply)
app.command()(series.status)
app.command()(series.revert)
app.command()(build.build)
app.command()(verify.verify)
app.command()(bench.bench)
app.command()(tune.tune)
app.command()(inspect.inspect)


def main() -> None:
    try:
        app(prog_name="tq1gen")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # a full disk, a missing permission
        print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr)
        sys.exit(2)
