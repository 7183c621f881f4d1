"""Keeps the whole output of every program that a rung runs."""

import re
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tq1gen import host


@dataclass(frozen=True)
class LoggedRun:
    label: str
    status: int | None  # None if it hung
    stdout: str
    stderr: str
    log: Path

    def fault(self, what: str | None = None) -> str:
        """A failure for the report: what went wrong, the likeliest lines of the output, and where the rest is."""
        lines = [line.strip() for line in (self.stdout + "\n" + self.stderr).splitlines() if line.strip()]
        errors = [line for line in lines if re.search(r"error|assert|abort|undefined", line, re.IGNORECASE)]
        quoted = [line[:240] for line in errors[:4] or lines[-2:]]
        return "\n".join([f"{self.label}: {what or self.ending} ({self.log.name})", *quoted])

    @property
    def ending(self) -> str:
        if self.status is None:
            return "did not end within --timeout"
        if self.status < 0:
            return f"was ended by a signal: {signal.strsignal(-self.status)}"
        return f"exited with status {self.status}"


class Logs:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.mkdtemp(prefix="tq1gen-verify-"))
        self._is_ours = folder is None
        self._folder.mkdir(parents=True, exist_ok=True)

    def record(self, label: str, result: subprocess.CompletedProcess[str] | subprocess.TimeoutExpired) -> LoggedRun:
        if isinstance(result, subprocess.TimeoutExpired):
            command, status = result.cmd, None
        else:
            command, status = result.args, result.returncode
        stdout, stderr = _text(result.stdout), _text(result.stderr)
        run = LoggedRun(label, status, stdout, stderr, self._folder / (re.sub(r"[^\w.]+", "-", label) + ".log"))
        run.log.write_text(f"$ {host.join_command(command)}\n{stdout}\n{stderr}\n{run.ending}\n", encoding="utf-8")
        return run

    def close(self, keep: bool) -> Path | None:
        """The folder, if it stays and holds anything."""
        if self._is_ours and not (keep and any(self._folder.iterdir())):
            shutil.rmtree(self._folder)
            return None
        return self._folder


def _text(output: str | bytes | None) -> str:
    """A program that timed out leaves bytes, or nothing. test-backend-ops colours its output even in a pipe."""
    text = output.decode(errors="replace") if isinstance(output, bytes) else output or ""
    return re.sub(r"\x1b\[[\d;]*m", "", text)
