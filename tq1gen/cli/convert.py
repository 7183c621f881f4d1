"""The command that repacks a model file."""

import json
import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tq1gen.cli import options
from tq1gen.errors import InputError


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN.gguf", help="A model, or any part of a split one.")],
    output: Annotated[Path, typer.Argument(metavar="OUT.gguf", help="The file to write. It must not exist.")],
    target: Annotated[
        str | None, typer.Option("--to", metavar="NAME|FILE", help="The format. Default: the smallest exact one.")
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", metavar="FILE", help="A format of your own that IN has. Can repeat.")
    ] = None,
    i2_s_group: Annotated[
        int, typer.Option("--i2s-group", metavar="128|64", help="64 for an I2_S file that was quantized on Arm.")
    ] = 128,
    as_json: options.Json = False,
) -> None:
    """Repack a ternary or 1-bit model in another format, changing no weight."""
    from rich.filesize import decimal

    from tq1gen.convert import i2_s
    from tq1gen.convert.conversion import convert_model
    from tq1gen.convert.progress import progress_on_stderr
    from tq1gen.spec import load_format

    if i2_s_group not in i2_s.GROUPS:
        raise InputError(f"--i2s-group is {' or '.join(map(str, i2_s.GROUPS))}, not {i2_s_group}")
    wanted, own = None if target is None else load_format(target), [load_format(name) for name in formats or ()]
    # By default this signal ends Python at once, which would leave a half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress_on_stderr() as progress:
        done = convert_model(source, output, wanted, own, i2_s_group, progress)
    if as_json:
        print(json.dumps(asdict(done), indent=2))
        return
    print(
        f"{done.files[0]}: {done.tensors} tensors from {' and '.join(done.source_types)} to {done.format.upper()}, "
        f"with no weight changed. {decimal(done.bytes_before)} became {decimal(done.bytes_after)}"
        + (f", in {len(done.files)} files." if len(done.files) > 1 else ".")
    )
    if done.scale_tensors:
        print(f"{done.scale_tensors} scales need more than a block's 16 bits, and became F32 tensors of their own.")
    if i2_s.READER.upper() in done.source_types and i2_s_group == i2_s.GROUPS[0]:
        print("I2_S was read as published. A file that you quantized on Arm needs --i2s-group 64; it does not say so.")
