"""New files that appear whole or not at all, and never in the place of another."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from rich.filesize import decimal

from tq1gen.errors import InputError
from tq1gen.inspect.splits import part_paths


def output_paths(output: Path, parts: int) -> list[Path]:
    """A split model stays split."""
    if output.is_dir():
        raise InputError(f"{output}: a folder; name the file to write")
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such folder")
    paths = part_paths(output, parts)
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path}: it exists, and convert never overwrites a file. Choose another name.")
    return paths


def require_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder.resolve()}: the result needs {decimal(size)}, but the disk has {decimal(free)} free. "
            "Nothing was written."
        )


def write_files(paths: Sequence[Path], contents: Iterable[Iterable[bytes | memoryview]]) -> None:
    drafts = [path.with_name(f"{path.name}.{os.getpid()}.partial") for path in paths]
    with ExitStack() as undo:
        try:
            for draft, pieces in zip(drafts, contents, strict=True):
                with draft.open("xb") as file:
                    undo.callback(draft.unlink, missing_ok=True)
                    file.writelines(pieces)
                    file.flush()
                    os.fsync(file.fileno())  # the user may delete the original next
            for draft, path in zip(drafts, paths, strict=True):
                path.touch(exist_ok=False)  # a rename alone would replace a file that has appeared meanwhile
                undo.callback(path.unlink)
                draft.replace(path)
        except OSError as error:
            raise InputError(f"{error.filename or paths[0]}: {error.strerror}. Nothing was written.") from error
        undo.pop_all()
