"""Trial libraries: a few files of the CUDA backend, compiled with other tiles and loaded in front of the build's own.

The checkout and the build stay as they are.
"""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tq1gen.backends.cuda.ptxas import REPORT_OPTION, CompiledKernel, reported_kernels
from tq1gen.build.cmake import BuildFailed
from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import run_tool
from tq1gen.errors import InputError
from tq1gen.render import Renderer
from tq1gen.runner.compile_database import CompileCommand, read_compile_database
from tq1gen.spec import Arch, Format
from tq1gen.spec.base import Spec

_BACKEND = "ggml/src/ggml-cuda"
_KERNEL_HEADERS = ("tiles.cuh", "ptx/wgmma.cuh", "attention/limit.cuh")  # those that depend on the specs
_KERNEL_TILES = "ternary/tiles.cuh"
_MMQ_TILES = "ternary/portable/mmq-families.cuh"
_TARGET = re.compile(r"(?:--generate-code|-gencode)=arch=compute_(\d+)([a-z]?)")


def needs_building(checkout: Path, folder: BuildFolder) -> bool:
    """Trial libraries bring their own tiles, so a build that is behind only in those still serves."""
    library = folder.backend.library_in(folder.path)
    sources = [*(checkout / "ggml/include").iterdir(), *(checkout / _BACKEND).rglob("*.cu*")]
    return library is None or any(
        path.stat().st_mtime > library.stat().st_mtime
        for path in sources
        if not any(map(path.match, (*_KERNEL_HEADERS, _MMQ_TILES, "mmq-config-*")))
    )


@dataclass(frozen=True)
class CompiledFile:
    path: Path
    kernels: Sequence[CompiledKernel]


@dataclass(frozen=True)
class PendingLibrary:
    objects: Sequence[Future[CompiledFile | None]]
    link: Callable[[list[Path]], Path]

    def result(self) -> Path | None:
        """None if the time was up before it began to compile."""
        files = self._compiled()
        return self.link([file.path for file in files]) if len(files) == len(self.objects) else None

    def spilling_kernels(self) -> list[str]:
        return [kernel.name for file in self._compiled() for kernel in file.kernels if kernel.spilled_bytes]

    def _compiled(self) -> list[CompiledFile]:
        return [file for future in self.objects if (file := future.result())]


class TrialCompiler:
    """Compiles as the build does, but only for the architecture and the format that are being tuned."""

    def __init__(
        self, checkout: Path, folder: BuildFolder, capability: int, format: Format, scratch: Path, pool: Executor
    ) -> None:
        self._sources = (checkout / _BACKEND).resolve()
        self._folder, self._capability, self._format = folder, capability, format
        self._scratch, self._pool = scratch, pool
        self._count = 0
        self._commands = read_compile_database(folder.path)
        if self._sources / "mmq.cu" not in self._commands:
            raise InputError(f"{folder.path} is not a CUDA build of {checkout}. Choose another folder with --build.")

    @property
    def kernel_files(self) -> list[Path]:
        return [path for path in self._commands if path.is_relative_to(self._sources / "ternary")]

    @property
    def has_family_rows(self) -> bool:
        """The series leaves them out of a tree that lacks their sites."""
        return (self._sources / _MMQ_TILES).exists() and self._format.fits_mmq

    def kernels(self, archs: Sequence[Arch], kernels: Mapping[str, type[Spec]]) -> PendingLibrary:
        """The tensor-core kernels, with tiles that can be set while they run."""
        renderer = Renderer([self._format], archs)
        headers = {f"ternary/{name}": renderer.file(f"cuda/{name}.j2") for name in _KERNEL_HEADERS}
        headers[_KERNEL_TILES] += renderer.file("tune/trial.cuh.j2", kernels=kernels)
        return self._start(headers, self.kernel_files, lambda: True)

    def mmq(self, family: Arch, has_time: Callable[[], bool]) -> PendingLibrary:
        renderer = Renderer([self._format], [family])
        header = renderer.file("cuda/portable/mmq-families.cuh.j2") + renderer.file("tune/trial.cuh.j2", kernels={})
        files = [self._sources / f"template-instances/mmq-instance-{self._format.name}.cu", self._sources / "mmq.cu"]
        return self._start({_MMQ_TILES: header}, files, cache(has_time))  # once begun, it is finished

    def _start(self, headers: Mapping[str, str], files: Sequence[Path], has_time: Callable[[], bool]) -> PendingLibrary:
        self._count += 1
        copy = self._scratch / str(self._count)
        shutil.copytree(self._sources, copy)
        for name, text in headers.items():
            (copy / name).parent.mkdir(exist_ok=True)  # a tree may lack the patch that has this folder
            (copy / name).write_text(text, encoding="utf-8")
        objects = [self._pool.submit(self._compile, file, copy, has_time) for file in files]
        return PendingLibrary(objects, lambda paths: self._link(paths, copy / "libtrial.so"))

    def _compile(self, file: Path, copy: Path, has_time: Callable[[], bool]) -> CompiledFile | None:
        if not has_time():
            return None
        source = copy / file.relative_to(self._sources)
        command = self._for_one_target(self._commands[file]).redirected(source, source.with_suffix(".o"))
        return CompiledFile(command.object_file, reported_kernels(_messages_of(command.run(REPORT_OPTION))))

    def _for_one_target(self, command: CompileCommand) -> CompileCommand:
        """Keeps the target that the driver would load: of this capability, and 90a rather than 90."""
        targets = {word: match for word in command.arguments if (match := _TARGET.match(word))}
        ours = [word for word, match in targets.items() if int(match[1]) * 10 == self._capability]
        kept = [word for word in ours if targets[word][2]] or ours
        return command.without(lambda word: word in targets and word not in kept)

    def _link(self, objects: Sequence[Path], library: Path) -> Path:
        # The CUDA runtime must be the one that the build has loaded.
        nvcc = self._commands[self._sources / "mmq.cu"].compiler
        (library.parent / "libbuild.so").symlink_to(self._folder.device_code())  # nvcc knows a library by its suffix
        options = ["-shared", "--cudart=none", "--no-device-link", "-L.", "-lbuild"]
        _messages_of(run_tool(nvcc, *objects, *options, "-o", library.name, cwd=library.parent))
        return library


def _messages_of(result: subprocess.CompletedProcess[str]) -> str:
    if result.returncode:
        raise BuildFailed(result.stdout.strip()[-2000:])
    return result.stdout
