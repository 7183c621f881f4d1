"""Finds a spec by its shipped name or by its path."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.spec.arch import Arch
from tq1gen.spec.base import Spec, SpecFault
from tq1gen.spec.format import Format
from tq1gen.spec.reader import read_spec
from tq1gen.spec.series import Patch, Series, SeriesFile

DEFAULT_FORMATS = ("tq1_0", "tq2_0", "ptq1_0", "pq2_0")  # those for which llama.cpp has no CUDA code
DEFAULT_BACKEND = "cuda"
EXTENSIBLE = (Format, Arch)  # the specs that users write
NEVER_INHERITED = {"name", "provenance"}

_FOLDERS: dict[type[Spec], str] = {Format: "formats", Arch: "archs", SeriesFile: "series", Patch: "patches"}


def shipped(model: type[Spec]) -> dict[str, Path]:
    return {path.stem: path for path in sorted((SPECS / _FOLDERS[model]).glob("*.yaml"))}


def load[S: Spec](model: type[S], name_or_path: str) -> S:
    return _load(model, name_or_path, ())


def _load[S: Spec](model: type[S], name_or_path: str, extended_by: tuple[Path, ...]) -> S:
    """A path is relative to the last of the files that extend this one."""
    known = shipped(model)
    if path := known.get(name_or_path.lower()):
        return _read_shipped(model, path)
    path = extended_by[-1].parent / name_or_path if extended_by else Path(name_or_path)
    if not path.exists():
        problem = f"{path}: no such file, nor one of the shipped {_FOLDERS[model]}: {', '.join(known)}"
        raise SpecFault(problem, "extends") if extended_by else InputError(problem)
    if any(map(path.samefile, extended_by)):
        raise SpecFault(f"`extends` leads in a circle back to {path}", "extends")
    return _read(model, path, extended_by)


def _read[S: Spec](model: type[S], path: Path, extended_by: tuple[Path, ...] = ()) -> S:
    return read_spec(model, path, partial(_inherit, model, (*extended_by, path)) if model in EXTENSIBLE else None)


def _read_shipped[S: Spec](model: type[S], path: Path) -> S:
    """Parsing YAML is slow, and one command asks for each shipped spec many times."""
    spec = _read_once(model, path)
    assert isinstance(spec, model)
    return spec


_read_once = cache(_read)


def _inherit(model: type[Spec], chain: tuple[Path, ...], keys: dict[str, Any]) -> dict[str, Any]:
    """Lays a spec's keys over those of the one that it extends, section by section."""
    if "extends" not in keys:
        return keys
    base = keys.pop("extends")
    if not isinstance(base, str):
        raise SpecFault(
            f"`extends` is the name of one of the shipped {_FOLDERS[model]}, or the path of a file", "extends"
        )
    inherited = _load(model, base, chain).model_dump(exclude=NEVER_INHERITED, exclude_none=True)
    return inherited | {
        key: inherited.get(key, {}) | value if isinstance(value, dict) else value for key, value in keys.items()
    }


def load_format(name_or_path: str = DEFAULT_FORMATS[0]) -> Format:
    return load(Format, name_or_path)


def load_arch(name_or_path: str) -> Arch:
    return load(Arch, name_or_path)


def load_series(backend: str) -> Series:
    known = shipped(SeriesFile)
    if backend not in known:
        raise InputError(f"{backend}: no such backend; there is a series for: {', '.join(known)}")
    listed = read_spec(SeriesFile, known[backend])
    patches = tuple(load(Patch, name) for name in listed.patches)
    return Series(name=listed.name, requires=listed.requires, patches=patches)
