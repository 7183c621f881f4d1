"""Writes a series as the files that `git am` takes."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tq1gen.commit.git_process import run_git
from tq1gen.commit.repository import AUTHOR, Repository
from tq1gen.commit.seals import TRAILER
from tq1gen.commit.store import final_files
from tq1gen.edit import Change
from tq1gen.errors import InputError

# Whatever git would choose by its version or by the size of the repository is fixed here.
_FORMAT = ("--zero-commit", "--no-signature", "--numbered", "--abbrev=12", "--no-renames", "--diff-algorithm=histogram")


def squash(changes: Sequence[Change]) -> Change:
    """One patch, for tools that test in reverse whether each is applied. Its file has the same name for any specs."""
    subjects = "".join(f"- {change.subject}\n" for change in changes)
    return Change(f"Add the ternary patch series\n\n{subjects}", final_files(changes))


def write_patch_files(
    base: Mapping[str, bytes], modes: Mapping[str, str], changes: Sequence[Change], folder: Path
) -> list[Path]:
    """Replaces an older series of ours in the folder, and touches nothing else there."""
    with tempfile.TemporaryDirectory(prefix="tq1gen-") as scratch:
        patches = _format_patches(base, modes, changes, Path(scratch)) if changes else []
        targets = [folder / patch.name for patch in patches]
        ours = [path for path in folder.glob("[0-9][0-9][0-9][0-9]-*.patch") if _is_ours(path)]
        for target in targets:
            if target.exists() and target not in ours:
                raise InputError(f"{target}: tq1gen did not write this file. Move it, or choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for patch, target in zip(patches, targets, strict=True):
            if target not in ours or target.read_bytes() != patch.read_bytes():
                shutil.copyfile(patch, target)
    for stale in set(ours) - set(targets):
        stale.unlink()
    return targets


def _format_patches(
    base: Mapping[str, bytes], modes: Mapping[str, str], changes: Sequence[Change], scratch: Path
) -> list[Path]:
    """Uses a repository of only the touched files, so the user's objects and settings play no part."""
    run_git(scratch, "init", "--quiet", "--bare", isolated=True)
    repository = Repository(scratch, isolated=True)
    tip = repository.write_commits(None, [Change("base\n", base), *changes], modes)
    repository.git("format-patch", *_FORMAT, "-o", scratch / "patches", f"-{len(changes)}", tip)
    return sorted((scratch / "patches").iterdir())


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    message = path.read_bytes().partition(b"\ndiff --git ")[0]
    return f"\nFrom: {AUTHOR}".encode() in message and f"\n{TRAILER}: ".encode() in message
