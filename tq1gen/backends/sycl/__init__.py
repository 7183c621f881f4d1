"""Intel's GPUs, and the CPU as a SYCL device."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tq1gen.backends.sycl import oneapi
from tq1gen.build.backend import Backend, Environment, Settings

if TYPE_CHECKING:
    from tq1gen.spec import Format
    from tq1gen.verify.ladder import Rung


class _Sycl(Backend):
    def toolchain_settings(self, checkout: Path, folder: Path, given: Settings) -> Settings:
        return oneapi.settings(folder, given)

    def environment(self, folder: Path) -> Environment:
        return oneapi.environment(folder)

    def has_device(self) -> bool:
        return bool(oneapi.device_kinds())

    def is_patched_for(self, checkout: Path, format: "Format") -> bool:
        """Looks for the FP16 route, since that is all that the series adds to a tree with kernels of its own."""
        return is_named_in(checkout / self.sources / "ternary/fp16-route.hpp", format)

    def rungs(self) -> Mapping[str, "Rung"]:
        from tq1gen.backends.sycl.rungs import RUNGS  # building needs none of what they import

        return RUNGS


def is_named_in(header: Path, format: "Format") -> bool:
    return header.is_file() and format.ggml_type.encode() in re.findall(rb"\w+", header.read_bytes())


SYCL = _Sycl(
    name="sycl",
    device_kind="SYCL device",
    driver="libze_loader.so",
    folder="build-sycl",
    # Flash attention is not under test, and a CPU device would have to compile its many kernels first.
    paths={"default": {"GGML_SYCL_ENABLE_FLASH_ATTN": "0"}},
    no_gpu={},  # the backend throws if it finds no device
    switches=("GGML_SYCL_DYNAMIC_PRECISION", "GGML_SYCL_DYNAMIC_REQUIRED_PRECISION"),
    lean_settings={},
)
