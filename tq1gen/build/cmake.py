"""Configures a checkout and compiles a recipe's targets."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tq1gen.build.backend import Backend, Settings
from tq1gen.build.folder import BuildFolder
from tq1gen.build.machine import cores, require_tool, run_tool
from tq1gen.build.progress import progress_bar
from tq1gen.build.recipe import PROOF, Recipe
from tq1gen.errors import InputError
from tq1gen.tree.search import find_layout

_STEP = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\]")  # ninja's and make's


class BuildFailed(Exception):
    """The sources do not compile or link. The message holds the compiler's."""


def parse_settings(definitions: Sequence[str], architectures: Sequence[str], backend: Backend) -> dict[str, str]:
    """The user's -D and --cuda-arch options as CMake cache entries."""
    settings = {}
    for definition in definitions:
        match = re.fullmatch(r"([\w.+-]+)(?::[A-Z]+)?=(.*)", definition)
        if not match:
            raise InputError(f"-D{definition}: expected NAME=VALUE, as in -DGGML_NATIVE=ON")
        settings[match[1]] = match[2]
    return {**settings, **backend.architecture_settings(architectures)}


def require_checkout(checkout: Path) -> None:
    """Other trees can take the series, but only llama.cpp has the programs that prove it."""
    if (checkout / "ggml/src").is_dir():
        return
    try:
        inside = find_layout(checkout).llama
    except InputError:
        inside = None
    remedy = f"Name the one in it, {inside}." if inside else "`tq1gen apply` makes one in ./llama.cpp."
    raise InputError(f"{checkout} is not a llama.cpp checkout. {remedy}")


@dataclass(frozen=True)
class Build:
    checkout: Path
    folder: Path
    backend: Backend
    settings: Settings = field(default_factory=dict)  # the user's own
    recipe: Recipe = PROOF

    def configure(self) -> None:
        """An existing folder keeps its generator and settings, apart from those that the user gives now."""
        require_checkout(self.checkout)
        cache = self.folder / "CMakeCache.txt"
        is_new = not cache.exists()
        if is_new:
            is_ours = not self.folder.exists()
            options = ["-G", "Ninja", *_definitions(self._new_folder_settings())]
            if is_ours:
                self.folder.mkdir(parents=True, exist_ok=True)
                (self.folder / ".gitignore").write_text("*\n", encoding="utf-8")  # the checkout stays clean
        else:
            self._check_existing(_read_cache(self.folder))
            if not self.settings and any((self.folder / name).exists() for name in ("build.ninja", "Makefile")):
                return  # the build tool configures again by itself when it has to
            options = _definitions(self.settings)

        is_configured = False
        try:
            result = run_tool(find_cmake(), "-S", self.checkout.absolute(), "-B", self.folder.absolute(), *options)
            is_configured = result.returncode == 0
        finally:
            if is_new and not is_configured:
                cache.unlink(missing_ok=True)  # or the next attempt would take these settings for the user's
        if not is_configured:
            reason = result.stdout[max(result.stdout.find("CMake Error"), 0) :]
            raise InputError(f"cmake could not configure {self.checkout}:\n{reason.strip()}")

    def make(self, jobs: int | None = None) -> BuildFolder:
        self.configure()
        compile_targets(self.folder, self.recipe.targets, jobs)
        return BuildFolder(self.folder, self.backend)

    def _new_folder_settings(self) -> Settings:
        find_cmake()
        return {
            "CMAKE_MAKE_PROGRAM": find_ninja().as_posix(),  # CMake takes a backslash for an escape
            **self.recipe.defaults,
            **(self.backend.lean_settings if self.recipe.is_lean else {}),
            **dict.fromkeys([self.backend.option, *self.recipe.needs], "ON"),
            **self.backend.toolchain_settings(self.checkout, self.folder, self.settings),
            **self.settings,
        }

    def _check_existing(self, cache: Settings) -> None:
        source = Path(cache.get("CMAKE_HOME_DIRECTORY", self.checkout))
        if source.resolve() != self.checkout.resolve():
            raise InputError(f"{self.folder} is a build of {source}. Choose another folder with --build.")
        settings = {**cache, **self.settings}
        for name in (self.backend.option, *self.recipe.needs):
            if settings.get(name, "ON").upper() not in ("ON", "1", "TRUE", "YES", "Y"):
                raise InputError(
                    f"{self.folder} is configured with {name} off, and tq1gen leaves your settings alone. "
                    f"Pass -D{name}=ON to change it, or choose another folder with --build."
                )


def compile_targets(folder: Path, targets: Sequence[str], jobs: int | None = None) -> None:
    # Ninja and make stop their compilers when they are told to end, but `cmake --build` would not tell them.
    tool = _read_cache(folder)["CMAKE_MAKE_PROGRAM"]
    messages = []
    with (
        progress_bar("building") as show,
        subprocess.Popen(
            [tool, "-j", str(jobs or cores()), *targets],
            cwd=folder,
            env={**os.environ, "NINJA_STATUS": "[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
        _ended_with_us(process),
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


@contextmanager
def _ended_with_us(process: subprocess.Popen[str]) -> Iterator[None]:
    """If tq1gen is interrupted or terminated meanwhile, it ends the process and waits for that."""
    can_handle = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number)) if can_handle else None
    try:
        yield
    except BaseException:
        process.terminate()
        process.communicate()
        raise
    finally:
        if can_handle:
            signal.signal(signal.SIGTERM, previous)


def _definitions(settings: Settings) -> list[str]:
    return [f"-D{name}={value}" for name, value in settings.items()]


def _read_cache(folder: Path) -> Settings:
    text = (folder / "CMakeCache.txt").read_text(encoding="utf-8", errors="replace")
    return dict(re.findall(r"^(\w+):[A-Z]+=(.*)$", text, re.MULTILINE))
