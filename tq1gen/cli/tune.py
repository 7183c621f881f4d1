"""The command that times tiles on the GPU at hand and writes an architecture spec."""

import json
import shlex
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tq1gen import host
from tq1gen.backends.cuda import CUDA
from tq1gen.cli import options
from tq1gen.cli.build import CudaArchs, Definitions
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from tq1gen.spec import Selection
    from tq1gen.tune.tuning import TuningResult

_RATIOS = {
    "kernels to start": "the tensor-core kernels take {:.2f} of the time that they took",
    "search to shipped": "the search's best tiles take {:.2f} of the time of the shipped ones",
    "worst to shipped": "on the product that suits them least, they take {:.2f} of it",
    "mmq to start": "MMQ takes {:.2f} of the time that it took",
}


def tune(
    checkout: options.Checkout,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The spec to write; by default a new FAMILY.yaml here."),
    ] = None,
    archs: options.Archs = None,
    format_name: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="The format to time; by default the series' first.")
    ] = None,
    ops: Annotated[
        list[str] | None,
        typer.Option("--op", metavar="MxK:N", help="Tune the tensor-core kernels for these products. Can repeat."),
    ] = None,
    seconds: Annotated[int, typer.Option(metavar="N", min=1, help="The time to take, a first build aside.")] = 270,
    folder: Annotated[
        Path | None, typer.Option("--build", metavar="DIR", help="The build folder; by default CHECKOUT/build-tq1gen.")
    ] = None,
    cuda_archs: CudaArchs = None,
    definitions: Definitions = None,
    as_json: options.Json = False,
) -> None:
    """Time tile choices on this GPU and write the best as an architecture spec.

    The checkout is not changed: give the spec to `tq1gen apply --arch`.
    """
    from tq1gen.build.cmake import Build, BuildFailed, parse_settings
    from tq1gen.build.folder import BuildFolder
    from tq1gen.runner.not_timed import NotTimed
    from tq1gen.tune.family import dump_arch
    from tq1gen.tune.gpu import tune_here
    from tq1gen.tune.library import needs_building
    from tq1gen.tune.workload import load_workload

    if host.SYSTEM is not host.LINUX:
        raise InputError("tune needs Linux, since it loads its trial kernels in front of the build's with LD_PRELOAD.")
    workload = load_workload().for_products(ops or [])
    settings = parse_settings(definitions or (), cuda_archs or (), CUDA)
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"{output}: give -o the name of a file in a folder that exists.")
    selection = _current_selection(checkout, archs or [])
    formats = {format.name: format for format in selection.formats}
    format = formats.get(format_name.lower()) if format_name else selection.formats[0]
    if format is None:
        raise InputError(f"--format {format_name}: the series in {checkout} has only {', '.join(formats)}.")
    if not CUDA.has_device():
        raise InputError("There is no CUDA GPU here to tune for. Run tune where `nvidia-smi` lists one.")

    build = BuildFolder(folder or checkout / CUDA.folder, CUDA)
    try:
        if settings or needs_building(checkout, build):
            Build(checkout, build.path, CUDA, settings).make()
        result = tune_here(checkout, build, selection, format, workload, seconds, _announce)
    except (BuildFailed, NotTimed) as failure:
        _announce(f"No spec was written, since the build or the tiles that it would hold failed: {failure}")
        raise typer.Exit(1) from None
    if not result.ratios:
        _announce("\n".join([*result.notes, "No spec was written."]))
        raise typer.Exit(1)
    output = output or _new_file(result.arch.name)
    output.write_text(dump_arch(result.arch), encoding="utf-8")
    _show(result, output, checkout, as_json)


def _current_selection(checkout: Path, archs: list[str]) -> "Selection":
    from tq1gen.commit import Checkout

    tree = Checkout(checkout)
    selection, state = tree.select(archs=archs), tree.status().state
    if state not in ("current", "incomplete") or CUDA.name not in selection.backends:
        raise InputError(
            f"{checkout}: tune needs a current CUDA series. Run `tq1gen apply --backend cuda` on it first."
        )
    return selection


def _new_file(name: str) -> Path:
    """A file of the family's name is likely to be the user's own spec."""
    paths = (Path(f"{name}-{number}.yaml" if number > 1 else f"{name}.yaml") for number in count(1))
    return next(path for path in paths if not path.exists())


def _show(result: "TuningResult", output: Path, checkout: Path, as_json: bool) -> None:
    if as_json:
        spec = result.arch.model_dump(mode="json", exclude_none=True)
        print(json.dumps({**vars(result), "arch": spec, "file": str(output)}, indent=2))
        return
    print(f"{output}: wrote the best of {result.candidates} trials; {len(result.rejected)} were rejected")
    for name, value in result.ratios.items():
        print(f"  {_RATIOS[name].format(value)}")
    for note in result.notes:
        print(f"  note: {note}")
    print(f"Use it with: {shlex.join(['tq1gen', 'apply', str(checkout), '--arch', str(output)])}")


def _announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
