"""Which of the kernels that the patches declare a profile must show."""

from collections import Counter
from collections.abc import Iterator, Sequence

import jinja2

from tq1gen.backends.cuda import CUDA
from tq1gen.spec import Arch, Format, load_series
from tq1gen.spec.series import Kernel

# The section of an architecture's spec that gives its GPUs the tensor-core kernels for each phase.
_SECTIONS = {"generation": "decode", "prompts": "prefill"}


def declared_kernels(format: Format) -> list[Kernel]:
    """Those of the whole series, whatever the tree has taken of it: one that lost a patch has lost its speed."""
    return [
        kernel
        for patch in load_series(CUDA.name).patches
        if patch.kernels and _serves(patch.formats, format)
        for kernel in patch.kernels
    ]


def has_tensor_core_kernels(archs: Sequence[Arch], capability: int, phase: str) -> bool:
    return any(
        span.min <= capability <= span.max and getattr(arch, _SECTIONS[phase])
        for arch in archs
        if (span := arch.compute_capability)
    )


def expected_kernels(declared: Sequence[Kernel], model: str, phase: str, *, is_fast: bool) -> list[Kernel]:
    """Where there are no tensor-core kernels for the GPU or for the format, the default path is the portable one."""
    relevant = [kernel for kernel in declared if kernel.runs_in == phase and model in kernel.models]
    fast = [kernel for kernel in relevant if kernel.path == "default" and is_fast]
    return fast or [kernel for kernel in relevant if kernel.path == "portable"]


def unmet(expected: Sequence[Kernel], launches: Counter[str]) -> Iterator[str]:
    for kernel in expected:
        names, count = " or ".join(kernel.name), sum(launches[name] for name in kernel.name)
        if kernel.at_most is None and not count:
            yield f"no launch of {names}"
        elif kernel.at_most is not None and count > kernel.at_most:
            yield f"{count} launches of {names}, of which a fusion should leave at most {kernel.at_most}"


def _serves(condition: str | None, format: Format) -> bool:
    """As on a tree that has no code of its own for the format. A bare build cannot say more about its tree."""
    expression = jinja2.Environment().compile_expression(condition or "true")
    return bool(expression(format=format, tree_has=lambda *_: False, patched_has=lambda *_: True))
