"""What this machine has: tools and cores."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tq1gen.errors import InputError


class MissingTool(InputError):
    """A program or library is not installed. The message says how to get it."""


def in_wheels(pattern: str) -> list[Path]:
    """What NVIDIA's wheels have installed for this Python, such as `lib/libcublas.so.13`."""
    return [path for folder in sys.path for path in sorted(Path(folder).absolute().glob(f"nvidia/*/{pattern}"))]


def find_tool(name: str) -> Path | None:
    """Looks on PATH, then where pip and the CUDA installers put programs without adding them to PATH."""
    toolkits = [*filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME"))), "/usr/local/cuda"]
    folders = [
        *os.get_exec_path(),
        sysconfig.get_path("scripts"),
        *(Path(toolkit, "bin") for toolkit in toolkits),
        *in_wheels("bin"),
        *sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True),
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def require_tool(name: str, remedy: str) -> Path:
    tool = find_tool(name)
    if tool is None:
        raise MissingTool(f"{name} is not installed, or not on PATH. {remedy}")
    return tool


def run_tool(
    *command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a tool to its end, with its messages in order in `stdout`. The caller judges the exit status."""
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def cores() -> int:
    # A container may be allowed far fewer than the machine has.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
