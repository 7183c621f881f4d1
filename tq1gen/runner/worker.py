"""A `Device` in a process of its own.

ggml reads its environment once, a process can load only one build, and an error in a kernel aborts the process.
So each build and environment gets a worker, which is replaced when it dies.
"""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tq1gen import host
from tq1gen.build.folder import BuildFolder
from tq1gen.errors import InputError
from tq1gen.runner.device import Device
from tq1gen.runner.not_timed import Failed, NotTimed

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_EXIT_SECONDS = 5


class Worker:
    def __init__(self, folder: BuildFolder, environment: Mapping[str, str], cpu: bool, timeout: float) -> None:
        library = host.SYSTEM.find_library(folder.bin, "ggml")
        if not library:
            raise InputError(
                f"{folder.bin} has no ggml library. bench needs a build with shared libraries, as `tq1gen build` makes."
            )
        self._device_arguments = (library, cpu)
        self._environment = folder.environment(environment)
        self._timeout = timeout
        self._start()

    def call(
        self,
        method: Callable[Concatenate[Device, _Arguments], _Result],
        *args: _Arguments.args,
        **kw: _Arguments.kwargs,
    ) -> _Result:
        if self._connection.closed:
            self._start()
        try:
            self._connection.send((method, args, kw))
            if not self._connection.poll(self._timeout):
                self._kill()
                raise Failed(f"no answer within {self._timeout:g} s")
            reply: _Result = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            failure = Failed.of_process(status, self._log.read().decode(errors="replace"))
            self._kill()
            raise failure from None
        # A later failure is then explained by its own output alone.
        self._log.seek(0)
        self._log.truncate()
        if isinstance(reply, NotTimed | InputError | OSError):
            raise reply
        return reply

    def close(self) -> None:
        """Frees the device. The process gets time to exit by itself, since a profiler writes its report then."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._kill()

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def _start(self) -> None:
        """Returns at once, so that several workers initialize their devices at the same time."""
        self._connection, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives as long as the process
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                **host.passing_on(theirs.fileno()),
            )
        self._connection.send(self._device_arguments)


def _serve(connection: Connection) -> None:
    library: Path
    library, cpu = connection.recv()
    try:
        device = Device(library, cpu)
    except InputError as error:
        connection.recv()
        connection.send(error)
        return
    while True:
        method, args, kw = connection.recv()
        try:
            reply = method(device, *args, **kw)
        except (NotTimed, OSError) as reason:
            reply = reason
        connection.send(reply)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        pipe_end = type(multiprocessing.Pipe()[0])  # Windows has a class of its own
        _serve(pipe_end(int(sys.argv[1])))
