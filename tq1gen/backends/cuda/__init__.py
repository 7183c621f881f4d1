"""NVIDIA's GPUs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tq1gen.backends.cuda.toolkit import Toolkit, gpu_architectures
from tq1gen.backends.cuda.versions import loaded_versions
from tq1gen.build.backend import Backend, Settings
from tq1gen.errors import InputError

if TYPE_CHECKING:
    from ctypes import CDLL

    from tq1gen.spec import Format
    from tq1gen.verify.ladder import Rung

ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"
PORTABLE_VARIABLE = "GGML_CUDA_TERNARY_PORTABLE"


class _Cuda(Backend):
    def architecture_settings(self, architectures: Sequence[str]) -> Settings:
        names = [name for listed in architectures for name in re.split("[;,]", listed)]
        for name in names:
            if not re.fullmatch(r"\d{2,3}[af]?(-real|-virtual)?", name):
                raise InputError(
                    f"--cuda-arch {name}: expected an architecture as CMake names it, such as 86 or 90-real"
                )
        return {ARCHITECTURES: ";".join(names)} if names else {}

    def toolchain_settings(self, checkout: Path, folder: Path, given: Settings) -> Settings:
        toolkit = Toolkit.find(given.get("CMAKE_CUDA_COMPILER"))
        architectures = given.get(ARCHITECTURES) or ";".join(gpu_architectures())
        if not architectures:
            raise InputError(
                "There is no CUDA GPU here to build for. Name the one that will run the build, "
                "as in `--cuda-arch 90-real` for an H100."
            )
        for number in map(int, re.findall(r"\d+", architectures)):
            if number not in toolkit.architectures:
                known = ", ".join(map(str, toolkit.architectures))
                raise InputError(f"CUDA {toolkit.release} cannot compile for architecture {number}, only for {known}.")
        return {ARCHITECTURES: architectures, **toolkit.settings(checkout)}

    def versions(self, ggml: "CDLL") -> Mapping[str, str]:
        return loaded_versions(ggml)

    def has_device(self) -> bool:
        return bool(gpu_architectures())

    def is_patched_for(self, checkout: Path, format: "Format") -> bool:
        """The decoders alone are no proof, since other backends' series add them to this folder too."""
        sources = checkout / self.sources
        decoders = b"".join(file.read_bytes() for file in sources.glob("ternary/**/formats.cuh"))
        name = f"<{format.ggml_type}>".encode()
        return name in decoders and b"ternary/" in (sources / "mmvq.cu").read_bytes()

    def rungs(self) -> Mapping[str, "Rung"]:
        from tq1gen.backends.cuda.rungs import RUNGS  # building needs none of what they import

        return RUNGS


CUDA = _Cuda(
    name="cuda",
    device_kind="CUDA GPU",
    driver="libcuda.so",
    folder="build-tq1gen",
    paths={"default": {}, "portable": {PORTABLE_VARIABLE: "1"}},
    no_gpu={"CUDA_VISIBLE_DEVICES": "-1"},
    switches=(PORTABLE_VARIABLE,),
    lean_settings={"GGML_CUDA_FA_QUANTS": "f16-f16;q8_0-q8_0", "GGML_CUDA_NCCL": "OFF"},
)
