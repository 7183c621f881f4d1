"""Edits to upstream's files, at sites that are found by syntax."""

from tq1gen.edit.editor import Change, make_changes

__all__ = ["Change", "make_changes"]
