"""What is being verified: a checkout, a build folder or both, and the formats that they should serve."""

import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tq1gen.build.backend import Backend
from tq1gen.build.cmake import Build, BuildFailed, require_checkout
from tq1gen.build.folder import BuildFolder, ListedGpu
from tq1gen.build.formats import formats_in
from tq1gen.build.machine import cores
from tq1gen.errors import InputError
from tq1gen.spec import Format, Selection, select
from tq1gen.verify.logs import LoggedRun, Logs
from tq1gen.verify.outcome import NotRun

GPU_PROCESSES = 8  # each takes some 500 MB of the GPU, which is what limits their number


@dataclass
class Subject:
    checkout: Path | None
    folder: Path
    selection: Selection
    settings: Mapping[str, str]
    baseline: BuildFolder | None
    logs: Logs
    timeout: float
    backend: Backend
    models: Sequence[str] = ()  # the user's choice for the architectures rung

    @property
    def formats(self) -> tuple[Format, ...]:
        return self.selection.formats

    def sources(self) -> Path:
        if self.checkout is None:
            raise NotRun("needs the checkout, and only a build folder was given")
        return self.checkout.absolute()

    def build(self) -> BuildFolder:
        """With a checkout, the folder is first brought up to date: a stale binary would prove nothing about it."""
        if isinstance(self._built, BuildFailed):
            raise NotRun("the build failed")
        return self._built

    @cached_property
    def _built(self) -> BuildFolder | BuildFailed:
        if self.checkout is None:
            return BuildFolder(self.folder, self.backend)
        try:
            return Build(self.checkout, self.folder, self.backend, self.settings).make()
        except BuildFailed as failure:
            self._built = failure  # reported by the rung that met it, and not tried again
            raise

    def gpu(self) -> ListedGpu:
        # A checkout is not built, which can take half an hour, only to find that nothing can run it.
        if (self.checkout and not self.backend.has_device()) or not self.build().gpus:
            raise NotRun(f"needs a {self.backend.device_kind}, and there is none here")
        return self.build().gpus[0]

    def run(
        self,
        label: str,
        program: str,
        *arguments: str | int | Path,
        env: Mapping[str, str] | None = None,
        under: Sequence[str] = (),
    ) -> LoggedRun:
        # Several programs share the cores, so a thread that waits must not spin. A backtrace takes gdb seconds.
        env = {"OMP_WAIT_POLICY": "PASSIVE", "GGML_NO_BACKTRACE": "1", **(env or {})}
        try:
            result = self.build().run(program, *arguments, env=env, under=under, timeout=self.timeout)
        except subprocess.TimeoutExpired as hung:
            return self.logs.record(label, hung)
        return self.logs.record(label, result)


def concurrently[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], at_once: int = GPU_PROCESSES
) -> list[Result]:
    with ThreadPoolExecutor(min(at_once, cores())) as pool:
        return list(pool.map(work, jobs))


def open_subject(
    checkout: Path | None,
    folder: Path,
    backend: Backend,
    *,
    formats: Sequence[str] = (),
    archs: Sequence[str] = (),
    models: Sequence[str] = (),
    settings: Mapping[str, str] | None = None,
    baseline: Path | None = None,
    logs: Path | None = None,
    timeout: float = 1800,
) -> Subject:
    recorded = None
    if checkout:
        from tq1gen.commit import read_record  # imports git, which a machine that only runs a build may lack

        require_checkout(checkout)
        recorded = read_record(checkout)
    elif settings:
        raise InputError("--cuda-arch and -D say how to build a checkout, but only a build folder was given.")
    else:
        BuildFolder(folder, backend).program("test-backend-ops")
        formats = formats or formats_in(BuildFolder(folder, backend))
    unpatched = BuildFolder(baseline, backend) if baseline else None
    if unpatched and unpatched.series_formats:
        raise InputError(f"--baseline {baseline} is itself a patched build.")
    selection = select(formats, archs, recorded=recorded)
    return Subject(checkout, folder, selection, settings or {}, unpatched, Logs(logs), timeout, backend, models)
