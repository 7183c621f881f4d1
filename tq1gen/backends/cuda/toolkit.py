"""The CUDA toolkit: its compiler, the GPUs that it sees, and the settings that fill its gaps from NVIDIA's wheels."""

import os
import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tq1gen import host
from tq1gen.build.machine import MissingTool, find_tool, in_wheels, require_tool, run_tool
from tq1gen.errors import InputError


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path

    @classmethod
    def find(cls, nvcc: str | None = None) -> "Toolkit":
        remedy = "Install the CUDA toolkit, or name its compiler with -DCMAKE_CUDA_COMPILER=PATH."
        return cls(require_tool(nvcc or os.environ.get("CUDACXX") or "nvcc", remedy))

    @cached_property
    def release(self) -> str:
        banner = run_tool(self.nvcc, "--version").stdout
        release = re.search(r"release (\d+\.\d+)", banner)
        if not release:
            raise InputError(f"{self.nvcc} does not answer as nvcc does:\n{banner.strip()}")
        return release[1]

    @cached_property
    def architectures(self) -> list[int]:
        listing = run_tool(self.nvcc, "--list-gpu-arch").stdout
        return sorted({int(number) for number in re.findall(r"compute_(\d+)", listing)})

    def settings(self, checkout: Path) -> dict[str, str]:
        """What CMake must be told to build this checkout with this toolkit."""
        major = self.release.partition(".")[0]
        if problem := self._problem_with():
            question = f"Is {host.SYSTEM.host_compiler} installed?"
            raise MissingTool(f"{self.nvcc} cannot build even an empty file. {question}\n{problem}")

        settings = {"CMAKE_CUDA_COMPILER": self.nvcc.as_posix()}
        includes = []
        if self._problem_with("-include", "cublas_v2.h"):
            cublas = self._from_wheel("cuBLAS", "nvidia-cublas", f"lib/libcublas.so.{major}")
            includes.append(cublas.parent.parent / "include")
            settings["CUDA_cublas_LIBRARY"] = str(cublas)
            settings["CUDA_cublasLt_LIBRARY"] = str(cublas.with_name(f"libcublasLt.so.{major}"))
        backend = (checkout / "ggml/src/ggml-cuda/ggml-cuda.cu").read_bytes()
        if b"<nvml.h>" in backend and self._problem_with("-include", "nvml.h"):
            includes.append(self._from_wheel("nvml.h", "nvidia-nvml-dev", "include/nvml.h").parent)
        if includes:
            settings["CMAKE_CUDA_STANDARD_INCLUDE_DIRECTORIES"] = ";".join(dict.fromkeys(map(str, includes)))
        if self._problem_with("-lcuda"):
            settings["GGML_CUDA_NO_VMM"] = "ON"  # the only part of llama.cpp that links to the driver
        return settings

    def _problem_with(self, *options: str) -> str:
        """Asks nvcc itself, since installers and distributions each lay a toolkit out their own way."""
        with tempfile.TemporaryDirectory() as folder:
            empty = Path(folder, "empty.cpp")
            empty.touch()
            probe = run_tool(self.nvcc, "-shared", "-x", "c++", empty, *options, "-o", Path(folder, "probe"))
        return (probe.stdout.strip() or f"exit status {probe.returncode}") if probe.returncode else ""

    def _from_wheel(self, what: str, wheel: str, pattern: str) -> Path:
        if found := in_wheels(pattern):
            return found[0]
        major = self.release.partition(".")[0]
        suffix = f"-cu{major}" if int(major) < 13 else ""
        raise MissingTool(
            f"The CUDA toolkit of {self.nvcc} has no {what}. Install the whole toolkit, or add NVIDIA's wheel beside "
            f"tq1gen: pip install '{wheel}{suffix}=={self.release}.*'"
        )


def gpu_architectures() -> list[str]:
    """The GPUs here as CMake names them, such as `90-real`. Empty without a GPU or a driver."""
    nvidia_smi = find_tool("nvidia-smi")
    if nvidia_smi is None:
        return []
    listing = run_tool(nvidia_smi, "--query-gpu=compute_cap", "--format=csv,noheader")
    capabilities = listing.stdout.replace(".", "").split() if listing.returncode == 0 else []
    return sorted({f"{capability}-real" for capability in capabilities if capability.isdigit()})
