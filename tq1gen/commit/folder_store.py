"""A series in a folder that no repository tracks, such as an unpacked archive.

There is no history to take the series out by, so an undo file beside the record holds each touched file as it was
before and after.
"""

import io
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from filelock import FileLock

from tq1gen.commit.lines import TangledSeries, Versions, undo
from tq1gen.commit.obstacles import refuse_obstacles
from tq1gen.commit.store import AppliedSeries, Overlay, final_files
from tq1gen.edit import Change
from tq1gen.errors import InputError

UNDO_PATH = ".tq1gen-undo.zip"
_JOURNAL = ".tq1gen-move.zip"  # the same for a move that is under way
_LOCK = ".tq1gen-lock"
_UNFINISHED = ".tq1gen-new"  # the suffix of a file that is being written
_SIDES = ("before", "after")


def has_folder_series(folder: Path) -> bool:
    return (folder / UNDO_PATH).exists() or (folder / _JOURNAL).exists()


class FolderFiles(Mapping[str, bytes]):
    """The files on disk. Each is read once, so that a change while tq1gen runs can be noticed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._contents: dict[str, bytes | None] = {}

    def __getitem__(self, path: str) -> bytes:
        if path not in self._contents:
            self._contents[path] = _read(self._root / path)
        if (data := self._contents[path]) is None:
            raise KeyError(path)
        return data

    def __contains__(self, path: object) -> bool:
        return (self._root / str(path)).is_file()

    def __iter__(self) -> Iterator[str]:
        for folder, children, names in self._root.walk():
            children[:] = [name for name in children if not name.startswith(".")]
            yield from ((folder / name).relative_to(self._root).as_posix() for name in names)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = FolderFiles(root)

    def modes(self, paths: Iterable[str]) -> Mapping[str, str]:
        files = {path: self.root / path for path in paths if path in self.files}
        return {path: "100755" if file.stat().st_mode & stat.S_IXUSR else "100644" for path, file in files.items()}

    def find_series(self) -> AppliedSeries:
        if UNDO_PATH not in self.files:
            raise TangledSeries(
                f"{self.root}: this folder has a series, but neither git history nor {UNDO_PATH} to take it out by. "
                "Reverse its patch files with `patch -R -p1`, or unpack the sources afresh; nothing was modified."
            )
        versions, subjects = _unpack(self.root / UNDO_PATH)
        restored = {path: undo(path, *sides, self.files.get(path), merged=False) for path, sides in versions.items()}
        return AppliedSeries(subjects, Change("", restored))

    def replace(self, applied: AppliedSeries | None, changes: Sequence[Change], reason: str) -> None:
        removal = applied.removal.files if applied else {}
        unpatched, patched = Overlay(self.files, removal), final_files(changes)
        undo_file = _pack({path: (unpatched.get(path), data) for path, data in patched.items()}, changes)
        wanted = {**removal, **patched, UNDO_PATH: undo_file if changes else None}
        move = {path: (self.files.get(path), data) for path, data in wanted.items() if self.files.get(path) != data}
        refuse_obstacles(self.root, [_JOURNAL, *move])
        with self._lock():
            on_disk = {path: _read(self.root / path) for path in move}
            if all(on_disk[path] == after for path, (_, after) in move.items()):  # another run has just done the same
                return
            if self.was_interrupted() or any(on_disk[path] != before for path, (before, _) in move.items()):
                raise InputError(f"{self.root}: files changed while tq1gen ran. Run it again; nothing was modified.")
            self._move(move)

    def was_interrupted(self) -> bool:
        return (self.root / _JOURNAL).exists()

    def recover(self) -> None:
        if self.was_interrupted():
            with self._lock():
                if self.was_interrupted():  # and not just under way in another run
                    self._roll_back()
            self.files = FolderFiles(self.root)

    def _move(self, move: Versions) -> None:
        self._write(_JOURNAL, _pack(move))
        try:
            for path, (_, after) in move.items():
                self._write(path, after)
        except BaseException:
            # If even this fails, the journal stays and the next run tries again.
            with suppress(OSError):
                self._roll_back()
            raise
        self._write(_JOURNAL, None)

    def _roll_back(self) -> None:
        move = _unpack(self.root / _JOURNAL)[0]
        refuse_obstacles(self.root, move)
        # In reverse, so that on a full disk the undo file makes room first.
        for path, (before, after) in reversed(move.items()):
            self._write(path + _UNFINISHED, None)
            if _read(self.root / path) == after:  # otherwise it was not reached, or the user has edited it since
                self._write(path, before)
        self._write(_JOURNAL, None)

    def _write(self, path: str, data: bytes | None) -> None:
        """A file appears by one rename and keeps its mode. A folder goes with its last file."""
        file = self.root / path
        if data is None:
            file.unlink(missing_ok=True)
            with suppress(OSError):
                for folder in PurePosixPath(path).parents[:-1]:
                    (self.root / folder).rmdir()
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.root / (path + _UNFINISHED)
        try:
            unfinished.unlink(missing_ok=True)
            unfinished.write_bytes(data)
            if file.exists():
                shutil.copymode(file, unfinished)
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with FileLock(self.root / _LOCK):
            try:
                yield
            finally:
                # A run that waits on the deleted file notices that, and makes a new one.
                with suppress(OSError):
                    (self.root / _LOCK).unlink()


def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _pack(versions: Versions, changes: Sequence[Change] = ()) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = "\n".join(change.subject for change in changes).encode()
        for path, contents in versions.items():
            for side, data in zip(_SIDES, contents, strict=True):
                if data is not None:  # a bare ZipInfo has a fixed date, so the same series gives the same bytes
                    archive.writestr(zipfile.ZipInfo(f"{side}/{path}"), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _unpack(file: Path) -> tuple[dict[str, tuple[bytes | None, bytes | None]], list[str]]:
    """The versions of each file, and the subjects of the patches."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
            subjects = archive.comment.decode(errors="replace").splitlines()
    except (zipfile.BadZipFile, zlib.error) as error:
        raise TangledSeries(f"{file}: damaged ({error}). Unpack the sources afresh; nothing was modified.") from error
    paths = dict.fromkeys(name.partition("/")[2] for name in members)
    # Windows' rules know both kinds of slash, and drives.
    if any(not path or PureWindowsPath(path).anchor or os.pardir in PureWindowsPath(path).parts for path in paths):
        raise TangledSeries(f"{file}: it names a file outside this folder, so tq1gen did not write it.")
    return {path: (members.get(f"before/{path}"), members.get(f"after/{path}")) for path in paths}, subjects
