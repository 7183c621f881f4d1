"""AMD's ROCm: its compiler, the GPUs that it sees, and what the compiler says about each kernel."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tq1gen.build.backend import Settings
from tq1gen.build.machine import find_tool, require_tool, run_tool

COMPILER = "CMAKE_HIP_COMPILER"
TARGETS = "GPU_TARGETS"
REPORT_OPTION = "-Rpass-analysis=kernel-resource-usage"

_TARGET = re.compile(r"gfx(?!000)[^;,\s]+")  # ROCm lists the CPU as gfx000
_KERNEL = re.compile(r"Function Name: (\w+).*? VGPRs: (\d+).*?VGPRs Spill: (\d+)", re.DOTALL)


@dataclass(frozen=True)
class CompiledKernel:
    name: str  # mangled
    registers: int  # vector registers. Scalar ones are left out, since they spill into these and not into memory
    spilled_registers: int


def find_compiler(named: str | None = None) -> Path:
    """ROCm's own clang comes first, as a distribution's on PATH may not match the device libraries."""
    remedy = f"Install ROCm, or name its clang++ with -D{COMPILER}=PATH."
    own = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm/bin/clang++")
    return require_tool(named or os.environ.get("HIPCXX") or (str(own) if own.is_file() else "clang++"), remedy)


def named_targets(settings: Settings) -> list[str]:
    """By any of the three names that llama.cpp takes, in its order."""
    names = ("CMAKE_HIP_ARCHITECTURES", TARGETS, "AMDGPU_TARGETS")
    listed = next(filter(None, map(settings.get, names)), "")
    return list(dict.fromkeys(filter(None, re.split("[;,]", listed))))


def gpu_targets() -> list[str]:
    """The GPUs here, such as `gfx1100`. Empty without a GPU or ROCm."""
    enumerator = find_tool("rocm_agent_enumerator")
    return sorted(set(_TARGET.findall(run_tool(enumerator).stdout))) if enumerator else []


def reported_kernels(output: str) -> list[CompiledKernel]:
    """From the output of a clang that had REPORT_OPTION, and one target."""
    return [CompiledKernel(name, int(used), int(spilled)) for name, used, spilled in _KERNEL.findall(output)]
