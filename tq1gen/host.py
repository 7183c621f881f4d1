"""What differs between Linux, macOS and Windows. No other module asks which of them this is."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn


@dataclass(frozen=True)
class System:
    program_suffix: str
    library_pattern: str  # a glob, since a library's file may carry its version
    library_variable: str  # lists the folders in which libraries are looked for
    host_compiler: str  # what nvcc needs beside it, for messages
    drop_unused_code: str | None  # after this linker option, a function that is never called may lack what it calls

    def program(self, name: str) -> str:
        return name + self.program_suffix

    def find_library(self, folder: Path, name: str) -> Path | None:
        """The shared library of one of llama.cpp's targets, such as `ggml-cuda`."""
        return min(filter(Path.is_file, folder.glob(self.library_pattern.format(name))), default=None)

    def loading_from(self, folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment in which this folder's libraries come first, even if another llama.cpp is installed."""
        folders = filter(None, [str(folder), environment.get(self.library_variable)])
        return {**environment, self.library_variable: os.pathsep.join(folders)}


LINUX = System("", "lib{}.so*", "LD_LIBRARY_PATH", "g++", "-Wl,--gc-sections")
MACOS = System("", "lib{}.*dylib", "DYLD_LIBRARY_PATH", "clang++", "-Wl,-dead_strip")
WINDOWS = System(".exe", "{}.dll", "PATH", "Visual Studio's cl.exe", None)

SYSTEM = {"darwin": MACOS, "win32": WINDOWS}.get(sys.platform, LINUX)


def join_command(words: Sequence[str]) -> str:
    """A command as the user can paste it into this system's shell."""
    return subprocess.list2cmdline(words) if SYSTEM is WINDOWS else shlex.join(words)


def split_command(command: str) -> list[str]:
    """The words of a command that CMake wrote for this system's shell."""
    if SYSTEM is not WINDOWS:
        return shlex.split(command)
    # There a backslash is an escape only in a run that ends at a quote, and an apostrophe is a letter.
    lexer = shlex.shlex(re.sub(r'\\(?!\\*")', r"\\\\", command), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'
    return list(lexer)


def print_in_utf8() -> None:
    """Before Python 3.15, Windows writes to a pipe or a file in a code page that lacks most letters."""
    for stream in (sys.stdout, sys.stderr) if SYSTEM is WINDOWS else ():
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def passing_on(handle: int) -> dict[str, Any]:
    """The options with which Popen's child inherits this descriptor or handle, under the same number."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}
    return {"pass_fds": [handle]}


def hand_over(program: Path, arguments: Sequence[str]) -> NoReturn:
    """The program takes this process over, so that signals and the exit status are its own."""
    command, environment = [str(program), *arguments], SYSTEM.loading_from(program.parent, os.environ)
    if SYSTEM is WINDOWS:
        # exec would return to the prompt at once there. The console sends Ctrl+C to the program too, which decides.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environment))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execve(program, command, environment)
