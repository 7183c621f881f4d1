"""A build's compile_commands.json, from which single files are compiled as the build would compile them."""

import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tq1gen import host
from tq1gen.build.machine import run_tool
from tq1gen.errors import InputError


@dataclass(frozen=True)
class CompileCommand:
    arguments: tuple[str, ...]
    directory: Path

    @property
    def compiler(self) -> str:
        return self.arguments[0]

    @property
    def object_file(self) -> Path:
        return self.directory / self.arguments[self.arguments.index("-o") + 1]

    def redirected(self, source: Path, object_file: Path) -> "CompileCommand":
        """The same options for another pair of files, so that neither the checkout nor the build changes."""
        arguments = list(self.arguments)
        arguments[arguments.index("-c") + 1] = str(source)
        arguments[arguments.index("-o") + 1] = str(object_file)
        return replace(self, arguments=tuple(arguments))

    def without(self, is_unwanted: Callable[[str], bool]) -> "CompileCommand":
        return replace(self, arguments=tuple(word for word in self.arguments if not is_unwanted(word)))

    def run(self, *options: str, launcher: Sequence[str | Path] = ()) -> subprocess.CompletedProcess[str]:
        """The compiler's messages are in `stdout`. The caller judges the exit status."""
        self.object_file.parent.mkdir(parents=True, exist_ok=True)  # a folder that is only configured lacks it
        return run_tool(*launcher, *self.arguments, *options, cwd=self.directory)


def read_compile_database(folder: Path) -> dict[Path, CompileCommand]:
    """The command for each source file, by its resolved path."""
    database = folder / "compile_commands.json"
    if not database.is_file():
        raise InputError(f"{database} does not exist. Pass the folder in which this checkout was built to --build.")
    return {
        Path(entry["file"]).resolve(): CompileCommand(
            tuple(host.split_command(entry["command"])), Path(entry["directory"])
        )
        for entry in json.loads(database.read_text(encoding="utf-8"))
    }
