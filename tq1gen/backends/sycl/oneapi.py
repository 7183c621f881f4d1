"""Intel's oneAPI: its compilers, its devices, and the CMake settings of a SYCL build."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from tq1gen.build.machine import require_tool, run_tool
from tq1gen.resources import TEMPLATES

_REMEDY = "Install Intel's oneAPI Base Toolkit and run its setvars.sh."
_CPU_DEVICE = TEMPLATES / "sycl/cpu-device.cmake"


def device_kinds() -> set[str]:
    """Which of `gpu` and `cpu` SYCL can run on here."""
    return set(re.findall(r"^\[\w+:(gpu|cpu)\b", run_tool(require_tool("sycl-ls", _REMEDY)).stdout, re.MULTILINE))


def settings(folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    """For a new build folder. `given` are the user's own."""
    compilers = {"CMAKE_C_COMPILER": "icx", "CMAKE_CXX_COMPILER": "icpx"}
    found = {name: str(require_tool(given.get(name, compiler), _REMEDY)) for name, compiler in compilers.items()}
    if "gpu" not in device_kinds():
        # A copy, so that the folder still configures when this tq1gen is gone.
        folder.mkdir(parents=True, exist_ok=True)
        copy = shutil.copyfile(_CPU_DEVICE, folder.absolute() / _CPU_DEVICE.name)
        found["CMAKE_PROJECT_llama.cpp_INCLUDE"] = str(copy)
    return found


def environment(folder: Path) -> dict[str, str]:
    """For the programs of a build. The CPU runtime rejects the GPU options that llama.cpp compiles its kernels with."""
    return {"SYCL_PROGRAM_COMPILE_OPTIONS": " "} if (folder / _CPU_DEVICE.name).is_file() else {}
