"""Finds the sources of ggml and llama in a folder that the user names."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.tree.layout import Layout

GGML_HEADER = "include/ggml.h"

# An installed library has the headers alone. The second pair is never patched, so it outlasts a killed run.
_GGML_FILES = ((GGML_HEADER, "src/ggml.c"), ("include/ggml-alloc.h", "src/ggml-alloc.c"))
_LLAMA_FILES = ("include/llama.h", "src/llama.cpp")
# node_modules/node-llama-cpp/llama/llama.cpp/ggml is five deep. The limit keeps a mistaken `/` from taking minutes.
_MAX_DEPTH = 8


def find_layout(named: Path) -> Layout:
    """The layout of the one ggml in this folder, by the files on disk."""
    if not named.is_dir():
        raise InputError(f"{named}: no such folder. Name a llama.cpp checkout, or another tree that has ggml in it.")
    folder = named.resolve()
    # These two cannot be named more exactly, so a second ggml further inside is not a candidate.
    if _is_ggml(folder):
        return _with_its_llama(folder)
    if is_llama(folder) and _is_ggml(folder / "ggml"):
        return Layout(folder / "ggml", folder)

    folders = list(_source_folders(folder))
    candidates = [_with_its_llama(each) for each in folders if _is_ggml(each)]
    if not candidates:
        remedy = "Run `git submodule update --init`." if (folder / ".gitmodules").exists() else "Name one that has."
        raise InputError(f"{named}: not a llama.cpp checkout, and no folder in it has ggml's sources. {remedy}")
    if len(candidates) > 1:
        raise _ambiguity(named, "ggml", [candidate.home for candidate in candidates])
    (layout,) = candidates
    if layout.llama:
        return layout
    llamas = [each for each in folders if all((each / name).is_file() for name in _LLAMA_FILES)]
    if len(llamas) > 1:
        raise _ambiguity(named, "llama", llamas)
    return Layout(layout.ggml, next(iter(llamas), None))


def is_llama(folder: Path, exists: Callable[[Path], bool] = Path.is_file) -> bool:
    """Either file will do, so that a llama.cpp in which one has moved is not taken for a tree with ggml alone."""
    return any(exists(folder / name) for name in _LLAMA_FILES)


def _is_ggml(folder: Path) -> bool:
    return any(all((folder / name).is_file() for name in pair) for pair in _GGML_FILES)


def _with_its_llama(ggml: Path) -> Layout:
    return Layout(ggml, ggml.parent if ggml.name == "ggml" and is_llama(ggml.parent) else None)


def _source_folders(top: Path) -> Iterator[Path]:
    """Leaves out hidden folders and CMake's build folders, which may hold copies that were fetched for a build."""
    for folder, children, files in top.walk():
        if folder != top and "CMakeCache.txt" in files and "CMakeLists.txt" not in files:
            children.clear()
            continue
        if {"include", "src"} <= set(children):
            yield folder
        is_deep = len(folder.parts) - len(top.parts) >= _MAX_DEPTH
        children[:] = [] if is_deep else sorted(name for name in children if not name.startswith("."))


def _ambiguity(named: Path, what: str, folders: list[Path]) -> InputError:
    names = " and ".join(str(named / folder.relative_to(named.resolve())) for folder in folders)
    return InputError(f"{named}: this tree has {what} more than once, in {names}. Name the folder to patch.")
