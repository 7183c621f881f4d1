"""Finds a spec by its shipped name or by its path."""

from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.spec.arch import Arch
from tq1gen.spec.format import Format
from tq1gen.spec.reader import S, read_spec
from tq1gen.spec.series import Backend, Patch, Series

DEFAULT_FORMATS = ("tq1_0", "tq2_0")  # those that upstream defines
DEFAULT_BACKEND = "cuda"

_FOLDERS = {Format: "formats", Arch: "archs", Backend: "series", Patch: "patches"}


def shipped(model: type[S]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((SPECS / _FOLDERS[model]).glob("*.yaml"))}


def load(model: type[S], name_or_path: str) -> S:
    known = shipped(model)
    path = known.get(name_or_path.lower(), Path(name_or_path))
    if not path.exists():
        raise InputError(f"{name_or_path}: no such file, nor one of the shipped {_FOLDERS[model]}: {', '.join(known)}")
    return read_spec(model, path)


def load_format(name_or_path: str = DEFAULT_FORMATS[0]) -> Format:
    return load(Format, name_or_path)


def load_arch(name_or_path: str) -> Arch:
    return load(Arch, name_or_path)


def load_series(backend: str) -> Series:
    known = shipped(Backend)
    if backend not in known:
        raise InputError(f"{backend}: no such backend; there is a series for: {', '.join(known)}")
    listed = read_spec(Backend, known[backend])
    patches = tuple(load(Patch, name) for name in listed.patches)
    return Series(name=listed.name, requires=listed.requires, patches=patches)
