"""The command that goes from a model file to a running server."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tq1gen import host
from tq1gen.cli.build import Definitions
from tq1gen.errors import InputError


def serve(
    model: Annotated[Path, typer.Argument(metavar="MODEL.gguf", help="A model, or any part of a split one.")],
    server_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="What llama-server is given besides the model.")
    ] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Build for the CPU alone.")] = False,
    definitions: Definitions = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", min=1, help="Compilers at once; by default one a core.")
    ] = None,
) -> None:
    """Run llama-server on a model, building it for this machine the first time."""
    from tq1gen.backends.cuda import CUDA
    from tq1gen.backends.cuda.toolkit import Toolkit, gpu_architectures
    from tq1gen.serve import cache
    from tq1gen.serve.cpu import CPU

    if (needs := cache.model_memo(model).read()) is None or not Path(needs.first_file).exists():
        from tq1gen.serve.prepare import inspect_for_serving

        needs = inspect_for_serving(model)
        cache.model_memo(model).write(needs)

    backend, gpus = (CPU, []) if cpu else (CUDA, gpu_architectures())
    if not (cpu or gpus):
        raise InputError(
            "There is no CUDA GPU here, or `nvidia-smi` does not see it. Install NVIDIA's driver, or give --cpu."
        )
    folder = cache.server_folder(backend.name, gpus, definitions or ())
    server = cache.server_memo(folder).read()
    if server is None or not (set(needs.formats) <= set(server.formats) and Path(server.program).exists()):
        from tq1gen.build.cmake import BuildFailed, parse_settings
        from tq1gen.serve.prepare import build_server

        settings = parse_settings(definitions or (), (), backend)
        if gpus:
            Toolkit.find(settings.get("CMAKE_CUDA_COMPILER"))  # a missing one is reported before the download
        try:
            server = build_server(folder, needs.formats, backend, settings, jobs)
        except BuildFailed as failure:
            print(failure, file=sys.stderr)
            raise typer.Exit(1) from None
    host.hand_over(Path(server.program), ["--model", needs.first_file, *(server_options or ())])
