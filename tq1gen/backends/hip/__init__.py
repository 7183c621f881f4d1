"""AMD's GPUs. llama.cpp compiles its CUDA sources for them, so the CUDA series serves them, on its portable path."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tq1gen.backends.cuda import CUDA
from tq1gen.backends.hip import rocm
from tq1gen.build.backend import Backend, Settings
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from tq1gen.spec import Format
    from tq1gen.verify.ladder import Rung


class _Hip(Backend):
    @property
    def sources(self) -> Path:
        return CUDA.sources

    @property
    def series(self) -> str:
        return CUDA.series

    @property
    def device_prefix(self) -> str:
        return "ROCm"

    def toolchain_settings(self, checkout: Path, folder: Path, given: Settings) -> Settings:
        compiler = rocm.find_compiler(given.get(rocm.COMPILER))
        if not (targets := rocm.named_targets(given) or rocm.gpu_targets()):
            raise InputError(
                f"There is no AMD GPU here to build for. Name the one that will run the build: -D{rocm.TARGETS}=gfx1100"
            )
        return {rocm.COMPILER: compiler.as_posix(), rocm.TARGETS: ";".join(targets)}

    def has_device(self) -> bool:
        return bool(rocm.gpu_targets())

    def is_patched_for(self, checkout: Path, format: "Format") -> bool:
        return CUDA.is_patched_for(checkout, format)

    def rungs(self) -> Mapping[str, "Rung"]:
        from tq1gen.backends.hip.rungs import RUNGS  # building needs none of what they import

        return RUNGS


HIP = _Hip(
    name="hip",
    device_kind="AMD GPU",
    driver="libamdhip64.so",
    folder="build-hip",
    paths={"default": {}},
    no_gpu={"HIP_VISIBLE_DEVICES": "-1"},
    switches=(),
    lean_settings={"GGML_CUDA_FA_QUANTS": CUDA.lean_settings["GGML_CUDA_FA_QUANTS"]},
)
