"""The command line. Commands import their stages when they run, so that `--help` is instant."""

import sys

import typer

from tq1gen.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def main() -> None:
    try:
        app(prog_name="tq1gen")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
