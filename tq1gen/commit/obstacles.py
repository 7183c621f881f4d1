"""What on disk would make a move fail halfway, or be lost in it."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from tq1gen.errors import InputError


def refuse_obstacles(root: Path, paths: Iterable[str]) -> None:
    """Git replaces an ignored file by a folder without asking, and only warns of a file that it cannot delete."""
    for path in paths:
        folder = root
        for name in PurePosixPath(path).parent.parts:
            if not os.path.lexists(folder / name):
                break
            folder /= name
            if folder.is_symlink() or not folder.is_dir():
                raise InputError(f"{folder}: the series needs a folder here. Move this away; nothing was modified.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{folder}: this folder is read-only. Make it writable; nothing was modified.")
        if (root / path).is_symlink() or (root / path).is_dir():
            raise InputError(f"{root / path}: the series needs a file here. Move this away; nothing was modified.")
