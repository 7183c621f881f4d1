"""The command that compiles a checkout, and the options that verify shares with it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from tq1gen.cli import options

CudaArchs = Annotated[
    list[str] | None,
    typer.Option(
        "--cuda-arch",
        metavar="ARCH",
        help="A CUDA architecture as CMake names it, such as 90-real; by default this machine's. Can repeat.",
    ),
]
OneBackend = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="NAME", help="cuda, sycl or hip; by default the folder's or the series'."),
]
Definitions = Annotated[
    list[str] | None, typer.Option("-D", metavar="NAME=VALUE", help="A CMake setting of your own. Can repeat.")
]


def build(
    checkout: options.Checkout,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--build",
            metavar="DIR",
            help="The build folder; by default CHECKOUT/build-tq1gen, or build-BACKEND.",
        ),
    ] = None,
    backends: OneBackend = None,
    cuda_archs: CudaArchs = None,
    definitions: Definitions = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", min=1, help="Compilers at once; by default one a core.")
    ] = None,
    extra: Annotated[
        list[str] | None, typer.Option("--program", metavar="NAME", help="Another, such as llama-server. Can repeat.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compile a checkout, as far as verify and bench need.

    An existing build folder keeps its settings.
    """
    from tq1gen.backends import choose_backend
    from tq1gen.build.cmake import Build, BuildFailed, parse_settings
    from tq1gen.build.logits_program import LOGITS_PROGRAM, build_logits_program
    from tq1gen.build.machine import MissingTool
    from tq1gen.build.recipe import PROOF

    backend = choose_backend(backends or (), checkout, folder)
    settings = parse_settings(definitions or (), cuda_archs or (), backend)
    recipe = PROOF.with_programs(extra or ())
    programs = list(recipe.targets)
    try:
        built = Build(checkout, folder or checkout / backend.folder, backend, settings, recipe).make(jobs)
        try:
            build_logits_program(checkout, built, jobs)
            programs.append(LOGITS_PROGRAM)
        except MissingTool as obstacle:
            print(f"The `architectures` rung will not run: {obstacle}", file=sys.stderr)
    except BuildFailed as failure:
        print(failure, file=sys.stderr)
        raise typer.Exit(1) from None
    if as_json:
        print(json.dumps({"bin": str(built.bin), "programs": programs}, indent=2))
    else:
        print(f"{built.bin}: built {', '.join(programs)}")
