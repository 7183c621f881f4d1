"""Edits to upstream's files, at sites that are found by syntax."""

from tq1gen.edit.editor import Change, SeriesChanges, make_changes

__all__ = ["Change", "SeriesChanges", "make_changes"]
