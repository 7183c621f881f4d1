"""The YAML specs, as frozen and validated objects."""

from tq1gen.spec.arch import Arch
from tq1gen.spec.catalog import DEFAULT_FORMATS, load_arch, load_format, load_series
from tq1gen.spec.format import Format, Run
from tq1gen.spec.selection import Selection, change_formats, default_archs, select
from tq1gen.spec.series import Series

__all__ = [
    "DEFAULT_FORMATS",
    "Arch",
    "Format",
    "Run",
    "Selection",
    "Series",
    "change_formats",
    "default_archs",
    "load_arch",
    "load_format",
    "load_series",
    "select",
]
