"""The command that proves a patched checkout, or a build of one."""

from pathlib import Path
from typing import Annotated

import typer

from tq1gen.cli import options
from tq1gen.cli.build import CudaArchs, Definitions, OneBackend
from tq1gen.errors import InputError


def verify(
    checkout: Annotated[
        Path | None, typer.Argument(metavar="[CHECKOUT]", help="A patched llama.cpp; not needed with --build.")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--build", metavar="DIR", help="The build folder; without CHECKOUT, only its bin/ is used."),
    ] = None,
    backends: OneBackend = None,
    rungs: Annotated[
        list[str] | None,
        typer.Option(
            "--rung",
            metavar="NAME",
            help="Run only this: decoder, compile, ops, model, architectures, profile, memcheck, racecheck, sass, "
            "devices or other-ops; for SYCL decoder, ops, route or model; for HIP decoder or compile. Can repeat.",
        ),
    ] = None,
    sanitizer: Annotated[bool, typer.Option("--sanitizer", help="Add the memcheck and racecheck rungs.")] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An unpatched build. Adds the sass rung, which compares kernels with it."),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="NAME|FILE",
            help="Run the architectures rung on this: a name, a pattern such as 'gemma*', or a GGUF. Can repeat.",
        ),
    ] = None,
    formats: options.Formats = None,
    archs: options.Archs = None,
    cuda_archs: CudaArchs = None,
    definitions: Definitions = None,
    logs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep every program's output here, also when all pass.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, help="When a program of the build counts as hung.")
    ] = 1800,
    as_json: options.Json = False,
) -> None:
    """Prove the series as far as this machine allows, building what that needs.

    Exits with 1 if a rung fails, and with 2 if one that you asked for cannot run here, or a bare --build finds no GPU.
    """
    from tq1gen.backends import choose_backend
    from tq1gen.build.cmake import parse_settings
    from tq1gen.verify.ladder import choose_rungs, climb
    from tq1gen.verify.report import print_json, print_outcome, print_verdict
    from tq1gen.verify.subject import open_subject

    backend = choose_backend(backends or (), checkout, folder)
    folder = folder or (checkout / backend.folder if checkout else None)
    if folder is None:
        raise InputError("Name a checkout, as in `tq1gen verify llama.cpp`, or a build folder with --build.")
    names = [*(rungs or ()), *(["architectures"] if models else ())]
    adding = [option for option, is_given in {"--sanitizer": sanitizer, "--baseline": baseline}.items() if is_given]
    chosen, requested = choose_rungs(names, backend, adding)
    subject = open_subject(
        checkout,
        folder,
        backend,
        formats=formats or (),
        archs=archs or (),
        models=models or (),
        settings=parse_settings(definitions or (), cuda_archs or (), backend),
        baseline=baseline,
        logs=logs,
        timeout=timeout,
    )

    outcomes = {}
    for name, outcome in climb(subject, chosen, requested):
        outcomes[name] = outcome
        if not as_json:
            print_outcome(name, outcome)
    failed = any(outcome.status == "failed" for outcome in outcomes.values())
    missed = any(outcomes[name].status == "not run" for name in requested)
    # A bare build folder is verified for what runs on a GPU, so without one nothing has been shown.
    missed = missed or not (checkout or names or subject.build().gpus)
    kept_logs = subject.logs.close(keep=failed or missed or logs is not None)
    (print_json if as_json else print_verdict)(outcomes, kept_logs)
    raise typer.Exit(1 if failed else 2 if missed else 0)
