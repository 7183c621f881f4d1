"""Inspects a model, and patches and builds the pinned tree for it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from tq1gen.build.backend import Backend, Settings
from tq1gen.build.cmake import Build, find_cmake, find_ninja
from tq1gen.build.recipe import PROOF, Recipe
from tq1gen.commit import Checkout, clone_pin
from tq1gen.commit.pin import PIN
from tq1gen.inspect.needs import REFUSALS, model_needs
from tq1gen.serve.cache import ModelMemo, ServerMemo, server_memo
from tq1gen.spec import select

_PROGRAM = "llama-server"
# The build never leaves this machine, and has no use for the tests. Like PROOF, it downloads nothing.
_RECIPE = Recipe(
    targets=(_PROGRAM,),
    defaults={**PROOF.defaults, "GGML_NATIVE": "ON", "LLAMA_BUILD_TESTS": "OFF"},
    needs=("LLAMA_BUILD_COMMON", "LLAMA_BUILD_SERVER", "LLAMA_BUILD_TOOLS"),
    is_lean=True,
)


def inspect_for_serving(model: Path) -> ModelMemo:
    # `apply --for` leaves the architecture to the user's tree, which may be newer than the pin.
    needs = model_needs(model, select().formats, REFUSALS | {"unknown_architecture"})
    return ModelMemo(str(needs.first_file.absolute()), needs.missing_formats)


def build_server(
    folder: Path, formats: Sequence[str], backend: Backend, settings: Settings, jobs: int | None
) -> ServerMemo:
    """The tree keeps the formats of earlier models, since a new type in ggml.h means compiling everything again."""
    find_cmake()
    find_ninja()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another tq1gen that is building in {folder}", file=sys.stderr)
        lock.acquire()
    try:
        server_memo(folder).remove()
        tree = folder / f"llama.cpp-{PIN.commit[:12]}"
        print(f"Patching {tree} and building {_PROGRAM}. The first time, that takes some minutes.", file=sys.stderr)
        if not tree.exists():
            clone_pin(tree)
        checkout = Checkout(tree)
        selection = checkout.select(formats)
        checkout.apply(selection)
        built = Build(tree, tree / backend.folder, backend, settings, _RECIPE).make(jobs)
        server = ServerMemo(str(built.program(_PROGRAM)), [format.name for format in selection.formats])
        server_memo(folder).write(server)
        return server
    finally:
        lock.release()
