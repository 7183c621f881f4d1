"""What differs between backends once the series is applied. Most of it follows from llama.cpp's naming."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen.errors import InputError

PORTABLE_VARIABLE = "GGML_CUDA_TERNARY_PORTABLE"


@dataclass(frozen=True)
class Backend:
    name: str
    folder: str  # the default build folder; each backend has its own, since their compilers differ
    paths: Mapping[str, Mapping[str, str]]  # the environment that selects each set of kernels
    no_gpu: Mapping[str, str]  # the environment that hides the devices

    @property
    def label(self) -> str:
        return self.name.upper()

    @property
    def option(self) -> str:
        return f"GGML_{self.label}"

    @property
    def sources(self) -> Path:
        return Path(f"ggml/src/ggml-{self.name}")

    @property
    def library(self) -> str:
        return f"libggml-{self.name}.so"


CUDA = Backend("cuda", "build", {"default": {}, "portable": {PORTABLE_VARIABLE: "1"}}, {"CUDA_VISIBLE_DEVICES": "-1"})
# SYCL's devices cannot be hidden: the backend throws if it finds none. Flash attention is not under test, and a CPU
# device would have to compile its many kernels first.
SYCL = Backend("sycl", "build-sycl", {"default": {"GGML_SYCL_ENABLE_FLASH_ATTN": "0"}}, {})
BACKENDS = {backend.name: backend for backend in (CUDA, SYCL)}


def choose_backend(names: Sequence[str], checkout: Path | None, folder: Path | None) -> Backend:
    """The one that is named, else the one that the folder was built for, else the first that the checkout records."""
    chosen = {name.lower() for name in names}
    if unknown := chosen - BACKENDS.keys():
        raise InputError(f"--backend {min(unknown)}: no such backend. There are: {', '.join(BACKENDS)}")
    if len(chosen) > 1:
        raise InputError("Each backend has a build folder of its own, so give one --backend at a time.")
    if not chosen and folder:
        chosen = {name for name, backend in BACKENDS.items() if (folder / "bin" / backend.library).exists()}
    if not chosen and checkout:
        from tq1gen.commit import read_record  # imports git, which a machine that only runs a build may lack

        recorded = read_record(checkout)
        chosen = set(recorded.backends if recorded else ())
    return next((backend for name, backend in BACKENDS.items() if name in chosen), CUDA)
