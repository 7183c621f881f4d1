"""The command that times a build."""

import itertools
import json
import signal
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tq1gen.cli import options
from tq1gen.cli.build import CudaArchs, Definitions
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from tq1gen.bench.report import BenchReport, Case
    from tq1gen.build.folder import BuildFolder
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
    tests: Annotated[Names, _option("--test", "TEST", "tg128/d16384/q8_0 or tg256/server1. Can repeat.")] = None,
    repetitions: Annotated[int, _option("--repetitions -r", "N", "Samples of each model test.", min=1)] = 5,
    rounds: Annotated[int, _option("--rounds", "N", "Time everything N times, in alternating order.", min=1)] = 1,
    rotate_mb: Annotated[int, _option("--rotate-mb", "MB", "Weights that an op cycles through.", min=0)] = 256,
    model_dir: Annotated[Path | None, _option("--model-dir", "DIR", "Write the models there, and keep them.")] = None,
    max_model_gb: Annotated[float, _option("--max-model-gb", "GB", "Skip larger model files.", min=0)] = 24,
    discard: Annotated[bool, typer.Option("--discard", help="Keep no model in --model-dir.")] = False,
    timeout: Annotated[int, _option("--timeout", "SECONDS", "For one op or model.", min=1, max=86400)] = 300,
    cpu: Annotated[bool, typer.Option("--cpu", help="Time the CPU backend instead of the GPU.")] = False,
    cuda_archs: CudaArchs = None,
    definitions: Definitions = None,
    output: Annotated[Path | None, _option("--output -o", "DIR", "Write JSON, Markdown and a chart there.")] = None,
    write: Annotated[Path | None, _option("--write", "FILE", "Only write one --model in one --type.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time single ops and whole models, beside upstream's types.

    With --op or --model, only those are timed.
    """
    from tq1gen.backends import choose_backend
    from tq1gen.bench.model_store import ModelStore, scratch_folder
    from tq1gen.bench.plan import make_plan
    from tq1gen.bench.programs import program_names
    from tq1gen.bench.session import BenchSettings, Session
    from tq1gen.bench.suite import load_suite
    from tq1gen.bench.time_models import ModelTimer, write_only
    from tq1gen.bench.time_ops import time_ops
    from tq1gen.build.folder import BuildFolder

    backend = choose_backend((), checkout, build)
    build = build or (checkout / backend.folder if checkout else None)
    if build is None:
        raise InputError("Name a checkout, as in `tq1gen bench llama.cpp`, or a build folder with --build.")
    if write and (len(models or ()), len(types or ())) != (1, 1):
        raise InputError("--write needs one --model and one --type.")
    folder, unpatched = BuildFolder(build, backend), BuildFolder(baseline, backend) if baseline else None
    plan = make_plan(
        load_suite(suite),
        backend,
        formats=formats or (),
        recorded=_series_of(checkout, folder),
        types=types or (),
        paths=paths or (),
        reference=reference,
        baseline=baseline is not None,
        ops=ops or (),
        models=models or (),
        only=only,
        tests=tests or (),
        prompts=prompts or (),
        generations=generations or (),
    )
    settings = BenchSettings(
        cpu=cpu,
        rounds=rounds,
        timeout=timeout,
        rotate_bytes=rotate_mb << 20,
        repetitions=repetitions,
        keep_models=bool(model_dir) and not discard,
        max_model_bytes=max_model_gb * 1e9,
    )
    if output:
        output.mkdir(parents=True, exist_ok=True)
    programs = program_names(plan.tests) if plan.models and not write else []
    if checkout:
        _build(checkout, folder, programs, cuda_archs or [], definitions or [], cpu or bool(write))
    elif cuda_archs or definitions:
        raise InputError("--cuda-arch and -D configure a build, so they need a CHECKOUT.")
    with ExitStack() as cleanup:
        # Being terminated, by `timeout` for one, then unwinds as Ctrl-C does and the results so far are shown.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        cleanup.callback(signal.signal, signal.SIGTERM, previous)
        if write:
            write_only(folder, plan.models[0], plan.contenders[0].type, write)
            return
        for one, program in itertools.product(filter(None, [folder, unpatched]), programs):
            one.program(program)  # if it is missing, say so before any time is spent
        store = ModelStore(model_dir or scratch_folder(cleanup)) if plan.models else None
        session = Session(plan, settings, folder, unpatched, cleanup)
        cases: Iterable[Case] = time_ops(session)
        if store:
            timer = ModelTimer(session, store, _announce)
            cases = itertools.chain(cases, cleanup.enter_context(closing(timer.time_models())))
        _measure_and_show(cases, session.report, output, as_json)
    if session.report.failed:
        raise typer.Exit(1)


def _series_of(checkout: Path | None, folder: "BuildFolder") -> "Selection | None":
    if checkout:
        from tq1gen.build.cmake import require_checkout
        from tq1gen.commit import read_record  # imports git, which a machine that only runs a build may lack

        require_checkout(checkout)
        return read_record(checkout)
    from tq1gen.build.formats import formats_in
    from tq1gen.spec import select

    return select(formats_in(folder))


def _build(
    checkout: Path, folder: "BuildFolder", programs: list[str], cuda_archs: list[str], definitions: list[str], cpu: bool
) -> None:
    from tq1gen.build.cmake import Build, BuildFailed, parse_settings
    from tq1gen.build.recipe import PROOF

    backend = folder.backend
    if not cpu and not backend.has_device():  # said before a long build, not after it
        raise InputError(
            f"There is no {backend.device_kind} here to time. Run `tq1gen build`, copy the build's bin/ to a machine "
            "that has one, and pass that folder to --build."
        )
    recipe, settings = PROOF.with_programs(programs), parse_settings(definitions, cuda_archs, backend)
    if folder.path == checkout / backend.folder:
        # This folder is tq1gen's own, and `verify` may have made it without what these programs need.
        settings = {name: "ON" for name in recipe.needs if name not in PROOF.needs} | settings
    try:
        Build(checkout, folder.path, backend, settings, recipe).make()
    except BuildFailed as failure:
        _announce(str(failure))
        raise typer.Exit(1) from None


def _measure_and_show(cases: Iterable["Case"], report: "BenchReport", output: Path | None, as_json: bool) -> None:
    from tq1gen.bench.output import save_all, save_json
    from tq1gen.bench.table import progress_line, render

    try:
        for case in cases:
            _announce(progress_line(report, case))
            if output:
                save_json(report, output)
        report.complete = True
    finally:
        print(json.dumps(report.as_json(), indent=1) if as_json else render(report), flush=True)
        if output and (no_chart := save_all(report, output)):
            _announce(no_chart)


def _announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
