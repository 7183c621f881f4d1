"""What ptxas says about each kernel that it compiles."""

import re
from dataclasses import dataclass

REPORT_OPTION = "-Xptxas=-v"

_KERNEL = re.compile(
    r"Compiling entry function '(\w+)' for '(\w+)'\n.*\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
)


@dataclass(frozen=True)
class Kernel:
    name: str  # mangled
    architecture: str
    spilled_bytes: int


def reported_kernels(output: str) -> list[Kernel]:
    """From the output of an nvcc that had REPORT_OPTION. Empty for PTX alone, which has no registers."""
    return [
        Kernel(name, architecture, max(int(stores), int(loads)))
        for name, architecture, stores, loads in _KERNEL.findall(output)
    ]
