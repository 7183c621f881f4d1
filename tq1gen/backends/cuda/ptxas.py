"""What ptxas says about each kernel that it compiles."""

import re
from dataclasses import dataclass

REPORT_OPTION = "-Xptxas=-v"

_KERNEL = re.compile(
    r"Compiling entry function '(\w+)' for '(\w+)'\n.*\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
)


@dataclass(frozen=True)
class CompiledKernel:
    name: str  # mangled
    architecture: str
    spilled_bytes: int


def reported_kernels(output: str) -> list[CompiledKernel]:
    """From the output of an nvcc that had REPORT_OPTION. Empty for PTX alone, which has no registers."""
    return [
        CompiledKernel(name, architecture, max(int(stores), int(loads)))
        for name, architecture, stores, loads in _KERNEL.findall(output)
    ]
