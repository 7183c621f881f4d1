"""A llama.cpp build folder: its programs, how to run them, and the GPUs that they see.

Only bin/ is needed, so a folder that was built on another machine serves as well.
"""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tq1gen import host
from tq1gen.build.backend import Backend
from tq1gen.errors import InputError

_SERIES = re.compile(rb"ggml_ternary_series formats=([\w,]+)")
_DEVICE = re.compile(r"^\s*([A-Za-z]+\d+): (.+?) \(\d+ MiB, \d+ MiB free\)", re.MULTILINE)


@dataclass(frozen=True)
class ListedGpu:
    name: str  # as llama.cpp names it: CUDA0
    description: str


@dataclass(frozen=True)
class BuildFolder:
    path: Path
    backend: Backend

    @property
    def bin(self) -> Path:
        return self.path.absolute() / "bin"

    def program(self, name: str) -> Path:
        program = self.bin / host.SYSTEM.program(name)
        if not program.is_file():
            raise InputError(f"{program} does not exist. `tq1gen build CHECKOUT` makes it.")
        if not os.access(program, os.X_OK):
            raise InputError(f"{program} is not executable. If the folder was copied, `chmod +x` its programs.")
        return program

    def device_code(self) -> Path:
        """The file that holds the kernels: the backend's library, or in a static build any program."""
        return self.backend.library_in(self.path) or self.program("test-backend-ops")

    @cached_property
    def series_formats(self) -> tuple[str, ...]:
        """What the build's `ggml_ternary_series()` returns, or nothing if it is unpatched.

        The text is read from the file, since the backend's library cannot be loaded without the GPU's driver.
        """
        series = _SERIES.search(self.device_code().read_bytes())
        return tuple(series[1].decode().split(",")) if series else ()

    def environment(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        """The user's environment, less what would change which kernels or settings a run measures."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self.backend.switches and not name.startswith("LLAMA_ARG_")
        }
        return {**host.SYSTEM.loading_from(self.bin, inherited), **self.backend.environment(self.path), **(extra or {})}

    def run(
        self,
        name: str,
        *arguments: str | int | Path,
        env: Mapping[str, str] | None = None,
        under: Sequence[str] = (),
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program to its end, `under` a profiler or sanitizer if given. The caller judges the exit status."""
        return subprocess.run(
            [*under, str(self.program(name)), *map(str, arguments)],
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )

    @cached_property
    def gpus(self) -> tuple[ListedGpu, ...]:
        """The devices that this build can use here. Empty without a GPU, a driver or the backend."""
        listing = self.run("llama-bench", "--list-devices")
        if listing.returncode != 0 and self.backend.driver not in listing.stderr:
            raise InputError(f"{self.program('llama-bench')} does not start on this machine:\n{listing.stderr.strip()}")
        devices = (ListedGpu(*device) for device in _DEVICE.findall(listing.stdout))
        return tuple(device for device in devices if device.name.startswith(self.backend.device_prefix))
