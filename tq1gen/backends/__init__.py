"""One package for each backend: how to build it, and its rungs. `tq1gen/build/backend.py` has their interface."""

from collections.abc import Sequence
from pathlib import Path

from tq1gen.backends.cuda import CUDA
from tq1gen.backends.hip import HIP
from tq1gen.backends.sycl import SYCL
from tq1gen.build.backend import Backend
from tq1gen.errors import InputError

BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (CUDA, SYCL, HIP)}  # the first is the default


def choose_backend(names: Sequence[str], checkout: Path | None, folder: Path | None) -> Backend:
    """The one that is named, else the one that the folder was built for, else the first that the checkout records."""
    chosen = {name.lower() for name in names}
    if unknown := chosen - BACKENDS.keys():
        raise InputError(f"--backend {min(unknown)}: no such backend. There are: {', '.join(BACKENDS)}")
    if len(chosen) > 1:
        raise InputError("Each backend has a build folder of its own, so give one --backend at a time.")
    if not chosen and folder:
        chosen = {name for name, backend in BACKENDS.items() if backend.library_in(folder)}
    if not chosen and checkout:
        from tq1gen.commit import read_record  # imports git, which a machine that only runs a build may lack

        recorded = read_record(checkout)
        chosen = set(recorded.backends if recorded else ())
    return next(backend for name, backend in BACKENDS.items() if name in chosen or not chosen & BACKENDS.keys())
