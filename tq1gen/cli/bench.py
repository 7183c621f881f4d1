"""The command that times a build."""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tq1gen.cli import options
from tq1gen.cli.build import DEFAULT_FOLDER, CudaArchs, Definitions
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from tq1gen.bench.run import Run
    from tq1gen.spec import Selection


def _option(name: str, metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=help, **limits)


Names = list[str] | None


def bench(
    checkout: Annotated[
        Path | None, typer.Argument(metavar="[CHECKOUT]", help="A patched llama.cpp; not needed with --build.")
    ] = None,
    build: Annotated[
        Path | None, _option("--build", "DIR", "The build folder; without CHECKOUT, only its bin/ is used.")
    ] = None,
    ops: Annotated[Names, _option("--op", "OP", "12288x4096:1,8,512 or 768x2048/8of128:1. Can repeat.")] = None,
    models: Annotated[Names, _option("--model", "NAME", "A model of the suite, such as dense-8b. Can repeat.")] = None,
    only: Annotated[str | None, _option("--only", "ops|models", "Time one half of the suite.")] = None,
    suite: Annotated[Path | None, _option("--suite", "FILE", "Your own ops and model shapes, as YAML.")] = None,
    formats: options.Formats = None,
    types: Annotated[Names, _option("--type", "NAME", "Time just these ggml types. Can repeat.")] = None,
    paths: Annotated[Names, _option("--path", "default|portable", "Time one set of kernels, not both.")] = None,
    reference: Annotated[str | None, _option("--reference", "TYPE", "The type that ratios refer to.")] = None,
    baseline: Annotated[Path | None, _option("--baseline", "DIR", "An unpatched build to compare with.")] = None,
    prompts: Annotated[
        list[int] | None, _option("--prompt -p", "N", "Prompt length, 512 by default; 0 for none. Can repeat.", min=0)
    ] = None,
    generations: Annotated[
        list[int] | None, _option("--generate -n", "N", "Tokens, 128 by default; 0 for none. Can repeat.", min=0)
    ] = None,
    repetitions: Annotated[int, _option("--repetitions -r", "N", "Samples of each model test.", min=1)] = 5,
    rounds: Annotated[int, _option("--rounds", "N", "Time everything N times, in alternating order.", min=1)] = 1,
    rotate_mb: Annotated[int, _option("--rotate-mb", "MB", "Weights that an op cycles through.", min=0)] = 256,
    model_dir: Annotated[Path | None, _option("--model-dir", "DIR", "Where models are written and cached.")] = None,
    max_model_gb: Annotated[float, _option("--max-model-gb", "GB", "Skip larger model files.", min=0)] = 24,
    discard: Annotated[bool, typer.Option("--discard", help="Delete each model once it is timed.")] = False,
    timeout: Annotated[int, _option("--timeout", "SECONDS", "For one op or model.", min=1, max=86400)] = 300,
    cpu: Annotated[bool, typer.Option("--cpu", help="Time the CPU backend instead of the GPU.")] = False,
    cuda_archs: CudaArchs = None,
    definitions: Definitions = None,
    output: Annotated[Path | None, _option("--output -o", "DIR", "Write JSON, Markdown and a chart there.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time single ops and whole models, beside upstream's types.

    With --op or --model, only those are timed.
    """
    from tq1gen.bench.llama_bench import LlamaBench
    from tq1gen.bench.model_cache import ModelCache
    from tq1gen.bench.plan import make_plan
    from tq1gen.bench.run import Run, Settings
    from tq1gen.bench.suite import load_suite
    from tq1gen.build.folder import BuildFolder

    build = build or (checkout / DEFAULT_FOLDER if checkout else None)
    if build is None:
        raise InputError("Name a checkout, as in `tq1gen bench llama.cpp`, or a build folder with --build.")
    plan = make_plan(
        load_suite(suite),
        formats=formats or (),
        recorded=_series_of(checkout, build),
        types=types or (),
        paths=paths or (),
        reference=reference,
        baseline=baseline is not None,
        ops=ops or (),
        models=models or (),
        only=only,
    )
    settings = Settings(
        cpu=cpu,
        rounds=rounds,
        timeout=timeout,
        rotate_bytes=rotate_mb << 20,
        llama_bench=LlamaBench(prompts or [512], generations or [128], repetitions),
        cache=ModelCache(model_dir),
        keep_models=not discard,
        max_model_bytes=max_model_gb * 1e9,
    )
    if output:
        output.mkdir(parents=True, exist_ok=True)
    if checkout:
        _build(checkout, build, cuda_archs or [], definitions or [], cpu)
    elif cuda_archs or definitions:
        raise InputError("--cuda-arch and -D configure a build, so they need a CHECKOUT.")
    with ExitStack() as cleanup:
        # Being terminated, by `timeout` for one, then unwinds as Ctrl-C does and the results so far are shown.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        run = Run(plan, settings, BuildFolder(build), BuildFolder(baseline) if baseline else None, cleanup)
        _measure_and_show(run, output, as_json)
    if run.report.failed:
        raise typer.Exit(1)


def _series_of(checkout: Path | None, folder: Path) -> "Selection | None":
    if checkout:
        from tq1gen.build.cmake import require_checkout
        from tq1gen.commit import read_record  # imports git, which a machine that only runs a build may lack

        require_checkout(checkout)
        return read_record(checkout)
    from tq1gen.build.folder import BuildFolder
    from tq1gen.build.formats import formats_in
    from tq1gen.spec import select

    return select(formats_in(BuildFolder(folder)))


def _build(checkout: Path, folder: Path, cuda_archs: list[str], definitions: list[str], cpu: bool) -> None:
    from tq1gen.build.cmake import Build, BuildFailed, parse_settings
    from tq1gen.build.machine import gpu_architectures

    if not cpu and not gpu_architectures():  # said before a long build, not after it
        raise InputError(
            "There is no CUDA GPU here to time. Run `tq1gen build`, copy the build's bin/ to a machine that has one, "
            "and pass that folder to --build."
        )
    try:
        Build(checkout, folder, parse_settings(definitions, cuda_archs)).make()
    except BuildFailed as failure:
        _announce(str(failure))
        raise typer.Exit(1) from None


def _measure_and_show(run: "Run", output: Path | None, as_json: bool) -> None:
    from tq1gen.bench.output import save_all, save_json
    from tq1gen.bench.table import progress_line, render

    try:
        for case in run.measure(_announce):
            _announce(progress_line(run.report, case))
            if output:
                save_json(run.report, output)
    finally:
        print(json.dumps(run.report.as_json(), indent=1) if as_json else render(run.report), flush=True)
        if output and (no_chart := save_all(run.report, output)):
            _announce(no_chart)


def _announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
