"""llama.cpp's own CPU code as a backend to build. The series gives it the registered types."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tq1gen.build.backend import Backend, Settings

if TYPE_CHECKING:
    from tq1gen.spec import Format
    from tq1gen.verify.ladder import Rung


class _Cpu(Backend):
    def toolchain_settings(self, checkout: Path, folder: Path, given: Settings) -> Settings:
        return {}

    def has_device(self) -> bool:
        return True

    def is_patched_for(self, checkout: Path, format: "Format") -> bool:
        return format.ggml_type.encode() in (checkout / self.sources / "ggml-cpu.c").read_bytes()

    def rungs(self) -> Mapping[str, "Rung"]:
        """It is what the other backends are proven against."""
        return {}


CPU = _Cpu(name="cpu", device_kind="CPU", driver="", folder="build", paths={}, no_gpu={}, switches=(), lean_settings={})
