"""Specs and templates write llama.cpp's paths. A layout maps them to those of the tree at hand."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_GGML, _TESTS, _REST = "ggml/", "tests/", ""
_LLAMA_LIBRARY = ("src", "include")
_FOLDERS_OF_PROGRAMS = ("tools", "examples")


def folder_prefix(folder: Path, root: Path) -> str:
    """What the paths in a folder start with, as git writes them from `root`."""
    return "".join(f"{name}/" for name in folder.relative_to(root).parts)


@dataclass(frozen=True)
class Layout:
    ggml: Path
    llama: Path | None  # the folder that has include/llama.h

    @property
    def home(self) -> Path:
        """The innermost folder that holds all that a series touches. Its record lies there."""
        return Path(os.path.commonpath([self.ggml, self.llama or self.ggml]))

    @property
    def tests(self) -> Path:
        """ggml's own repository has the op tests too. Those of a project that only uses ggml are not ours to edit."""
        return (self.llama or self.ggml) / "tests"


class SpecView(Mapping[str, bytes]):
    """The files of a tree under llama.cpp's paths. `files` has them under their own paths, from `root`."""

    def __init__(self, files: Mapping[str, bytes], layout: Layout, root: Path) -> None:
        self._files = files
        self._has_llama = layout.llama is not None
        folders = {_GGML: layout.ggml, _TESTS: layout.tests, _REST: layout.llama}
        self._prefixes = {name: folder_prefix(folder, root) for name, folder in folders.items() if folder}

    def own_path(self, path: str) -> str:
        """The tree's path for one of llama.cpp's. Raises KeyError if the tree has no place for it."""
        for name, prefix in self._prefixes.items():
            if path.startswith(name):
                return prefix + path.removeprefix(name)
        raise KeyError(path)

    def missing_part(self, path: str, *, is_new: bool = False) -> str | None:
        """The part of llama.cpp that holds this path, if the tree does without that whole part.

        Vendored copies often lack the tests, the tools or the docs. A step in such a part does not apply, whereas a
        file that is gone from a part that is there means that the tree has changed.
        """
        *folders, _ = path.split("/")
        if path.startswith(_GGML):
            return None
        if not self._has_llama and not (path.startswith(_TESTS) and (is_new or path in self)):
            return "llama"
        if not folders or folders[0] in _LLAMA_LIBRARY:
            return None
        part = "/".join(folders[: 2 if folders[0] in _FOLDERS_OF_PROGRAMS else 1]) + "/"
        return None if any(other.startswith(part) for other in self._paths) else part

    @cached_property
    def _paths(self) -> set[str]:
        names = {
            name + path.removeprefix(prefix)
            for path in self._files
            for name, prefix in self._prefixes.items()
            if path.startswith(prefix)
        }
        return {name for name in names if name in self}

    def __getitem__(self, path: str) -> bytes:
        return self._files[self.own_path(path)]

    def __contains__(self, path: object) -> bool:
        try:
            return self.own_path(str(path)) in self._files
        except KeyError:
            return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
