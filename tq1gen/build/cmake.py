"""Configures a checkout and builds the programs that verify and bench run."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tq1gen.build import oneapi
from tq1gen.build.backend import CUDA, SYCL, Backend
from tq1gen.build.folder import PROGRAMS, BuildFolder
from tq1gen.build.machine import cores, gpu_architectures, require_tool, run_tool
from tq1gen.build.progress import progress_bar
from tq1gen.build.toolkit import Toolkit
from tq1gen.errors import InputError

ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"
# For a new folder only: a bin/ that runs on another machine, and nothing that the programs do not need.
NEW_FOLDER_SETTINGS = {
    "CMAKE_BUILD_TYPE": "Release",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
    "GGML_NATIVE": "OFF",
    "LLAMA_BUILD_APP": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_SERVER": "OFF",
    "LLAMA_OPENSSL": "OFF",
}
_CUDA_SETTINGS = {"GGML_CUDA_FA_QUANTS": "f16-f16", "GGML_CUDA_NCCL": "OFF"}
_NEEDED_ON = ("LLAMA_BUILD_COMMON", "LLAMA_BUILD_TESTS", "LLAMA_BUILD_TOOLS")
_STEP = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\]")  # ninja's and make's


class BuildFailed(Exception):
    """The sources do not compile or link. The message holds the compiler's."""


def parse_settings(definitions: Sequence[str], architectures: Sequence[str]) -> dict[str, str]:
    """The user's -D and --cuda-arch options as CMake cache entries."""
    settings = {}
    for definition in definitions:
        match = re.fullmatch(r"([\w.+-]+)(?::[A-Z]+)?=(.*)", definition)
        if not match:
            raise InputError(f"-D{definition}: expected NAME=VALUE, as in -DGGML_CUDA_FORCE_CUBLAS=ON")
        settings[match[1]] = match[2]
    names = [name for listed in architectures for name in re.split("[;,]", listed)]
    for name in names:
        if not re.fullmatch(r"\d{2,3}[af]?(-real|-virtual)?", name):
            raise InputError(f"--cuda-arch {name}: expected an architecture as CMake names it, such as 86 or 90-real")
    if names:
        settings[ARCHITECTURES] = ";".join(names)
    return settings


def require_checkout(checkout: Path) -> None:
    if not (checkout / "ggml/src/ggml-cuda/ggml-cuda.cu").is_file():
        raise InputError(f"{checkout} is not a llama.cpp checkout. `tq1gen apply` makes one in ./llama.cpp.")


@dataclass(frozen=True)
class Build:
    checkout: Path
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)  # the user's own
    backend: Backend = CUDA

    def configure(self) -> None:
        """An existing folder keeps its generator and settings, apart from those that the user gives now."""
        require_checkout(self.checkout)
        if self.backend is not CUDA and ARCHITECTURES in self.settings:
            raise InputError(f"--cuda-arch has no meaning for the {self.backend.label} backend.")
        cache = self.folder / "CMakeCache.txt"
        is_new = not cache.exists()
        if is_new:
            options = ["-G", "Ninja", *_definitions(self._new_folder_settings())]
        else:
            self._check_existing(_read_cache(cache))
            if not self.settings and any((self.folder / name).exists() for name in ("build.ninja", "Makefile")):
                return  # the build tool configures again by itself when it has to
            options = _definitions(self.settings)
        result = run_tool(find_cmake(), "-S", self.checkout.absolute(), "-B", self.folder.absolute(), *options)
        if result.returncode:
            if is_new:
                cache.unlink(missing_ok=True)  # or the next attempt would take these settings for the user's
            reason = result.stdout[max(result.stdout.find("CMake Error"), 0) :]
            raise InputError(f"cmake could not configure {self.checkout}:\n{reason.strip()}")

    def make(self, jobs: int | None = None) -> BuildFolder:
        self.configure()
        compile_targets(self.folder, PROGRAMS, jobs)
        return BuildFolder(self.folder, self.backend)

    def _new_folder_settings(self) -> dict[str, str]:
        find_cmake()
        ninja = find_ninja()
        found = oneapi.settings(self.folder, self.settings) if self.backend is SYCL else self._cuda_settings()
        defaults = {**NEW_FOLDER_SETTINGS, self.backend.option: "ON", "CMAKE_MAKE_PROGRAM": str(ninja)}
        return {**defaults, **found, **self.settings}

    def _cuda_settings(self) -> dict[str, str]:
        toolkit = Toolkit.find(self.settings.get("CMAKE_CUDA_COMPILER"))
        architectures = self.settings.get(ARCHITECTURES) or ";".join(gpu_architectures())
        if not architectures:
            raise InputError(
                "There is no CUDA GPU here to build for. Name the one that will run the build, "
                "as in `--cuda-arch 90-real` for an H100."
            )
        for number in map(int, re.findall(r"\d+", architectures)):
            if number not in toolkit.architectures:
                known = ", ".join(map(str, toolkit.architectures))
                raise InputError(f"CUDA {toolkit.release} cannot compile for architecture {number}, only for {known}.")
        return {**_CUDA_SETTINGS, ARCHITECTURES: architectures, **toolkit.settings(self.checkout)}

    def _check_existing(self, cache: Mapping[str, str]) -> None:
        source = Path(cache.get("CMAKE_HOME_DIRECTORY", self.checkout))
        if source.resolve() != self.checkout.resolve():
            raise InputError(f"{self.folder} is a build of {source}. Choose another folder with --build.")
        settings = {**cache, **self.settings}
        for name in (self.backend.option, *_NEEDED_ON):
            if settings.get(name, "ON").upper() not in ("ON", "1", "TRUE", "YES", "Y"):
                raise InputError(
                    f"{self.folder} is configured with {name} off, and tq1gen leaves your settings alone. "
                    f"Pass -D{name}=ON to change it, or choose another folder with --build."
                )


def compile_targets(folder: Path, targets: Sequence[str], jobs: int | None = None) -> None:
    command = [find_cmake(), "--build", folder.absolute(), "-j", str(jobs or cores()), "--target", *targets]
    messages = []
    with (
        progress_bar("building") as show,
        subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, "NINJA_STATUS": "[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            if step := _STEP.match(line):
                show(int(step[1]), int(step[2] or 100))
            else:
                messages.append(line.rstrip()[:400])  # a failed command is thousands of characters long
    if process.returncode:
        raise BuildFailed("\n".join([f"The build in {folder} failed:", *messages[-60:]]))


def find_ninja() -> Path:
    return require_tool("ninja", "Install it, for example with `pip install ninja`.")


def find_cmake() -> Path:
    return require_tool("cmake", "Install it, for example with `pip install cmake`.")


def _definitions(settings: Mapping[str, str]) -> list[str]:
    return [f"-D{name}={value}" for name, value in settings.items()]


def _read_cache(path: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):[A-Z]+=(.*)$", path.read_text(encoding="utf-8", errors="replace"), re.MULTILINE))
