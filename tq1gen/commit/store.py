"""What keeps a tree's files and remembers its series: a git repository, or a folder that has no history."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tq1gen.edit import Change


@dataclass(frozen=True)
class AppliedSeries:
    subjects: list[str]
    removal: Change  # what takes the series out of the tree
    rewind_to: str | None = None  # the commit below the series, if the series is the tip and unpublished


class Store(Protocol):
    root: Path  # all paths start here

    @property
    def files(self) -> Mapping[str, bytes]: ...

    def modes(self, paths: Iterable[str]) -> Mapping[str, str]:
        """The modes of those that exist, as git writes them."""

    def find_series(self) -> AppliedSeries:
        """The series of a tree that has a record. Raises TangledSeries if it cannot be taken out safely."""

    def replace(self, applied: AppliedSeries | None, changes: Sequence[Change], reason: str) -> None:
        """Takes one series out and puts the other in, wholly or not at all."""

    def was_interrupted(self) -> bool: ...

    def recover(self) -> None:
        """Puts back the files of a `replace` that was killed."""


class Overlay(Mapping[str, bytes]):
    """Files as they would be after some changes. None deletes a file."""

    def __init__(self, files: Mapping[str, bytes], changes: Mapping[str, bytes | None]) -> None:
        self._files = files
        self._changes = changes

    def __getitem__(self, path: str) -> bytes:
        data = self._changes[path] if path in self._changes else self._files[path]
        if data is None:
            raise KeyError(path)
        return data

    def __contains__(self, path: object) -> bool:
        return self._changes[str(path)] is not None if path in self._changes else path in self._files

    def __iter__(self) -> Iterator[str]:
        yield from (path for path in self._files if path not in self._changes)
        yield from (path for path, data in self._changes.items() if data is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def final_files(changes: Iterable[Change]) -> dict[str, bytes | None]:
    """Each file that the changes touch, as the last of them leaves it."""
    return {path: data for change in changes for path, data in change.files.items()}
