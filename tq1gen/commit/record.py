"""The file in a patched tree that says which specs its series was made from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import model_validator

from tq1gen.edit.tree_types import with_tree_ids
from tq1gen.spec import Arch, Format, Selection, default_archs, load_format
from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.reader import parse_spec, read_spec
from tq1gen.spec.selection import is_shipped, override

RECORD_PATH = ".tq1gen.yaml"
VERSION = 3  # earlier records have the same keys, but for those that the models of their specs migrate

_HEADER = "# The options of the ternary patch series. `tq1gen apply` reads and rewrites this file.\n"


class _Record(Spec):
    """Shipped specs are named or implied, so that a newer tq1gen brings its own. The user's are held whole."""

    version: int
    backends: tuple[Name, ...]
    formats: tuple[Name | Format, ...]
    archs: tuple[Arch, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _is_known_version(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("version") not in range(1, VERSION + 1):
            raise SpecFault(f"this tq1gen reads records up to version {VERSION}; upgrade it", "version")
        return data

    def selection(self) -> Selection:
        formats = tuple(load_format(format) if isinstance(format, str) else format for format in self.formats)
        return Selection(formats, override(default_archs(), self.archs), self.backends)


def dump_record(selection: Selection) -> bytes:
    record = _Record(
        version=VERSION,
        backends=selection.backends,
        formats=tuple(format.name if is_shipped(format) else format for format in selection.formats),
        archs=tuple(arch for arch in selection.archs if not is_shipped(arch)),
    )
    # Defaults are written out, so that the record means the same after one of them changes.
    values = record.model_dump(mode="json", exclude_none=True)
    return (_HEADER + yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=120)).encode()


def parse_record(data: bytes) -> Selection:
    return parse_spec(_Record, data, RECORD_PATH).selection()


def read_record(checkout: Path) -> Selection | None:
    """The specs of the series in this llama.cpp, or None if it is unpatched. Needs no git history.

    A format has the id that the tree gives its type, since that is the one that a build of the tree knows.
    """
    path = checkout / RECORD_PATH
    if not path.exists():
        return None
    selection = read_spec(_Record, path).selection()
    return replace(selection, formats=with_tree_ids(checkout / "ggml", selection.formats))
