"""The life of a series in a checkout: generate, apply, status and revert."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tq1gen.commit.history import AppliedSeries, find_series
from tq1gen.commit.lines import TangledSeries
from tq1gen.commit.patch_files import write_patch_files
from tq1gen.commit.record import RECORD_PATH, dump_record, parse_record
from tq1gen.commit.repository import Files, open_checkout
from tq1gen.commit.seals import seal
from tq1gen.commit.worktree import move_head, recover, was_interrupted
from tq1gen.edit import Change, make_changes
from tq1gen.errors import InputError
from tq1gen.spec import Selection, change_formats, load_series, select

State = Literal["generated", "applied", "replaced", "reverted", "current", "outdated", "unpatched", "interrupted"]


@dataclass(frozen=True)
class Report:
    state: State
    selection: Selection | None = None
    patches: list[str] = field(default_factory=list)  # subjects, or the paths of generated files
    notes: list[str] = field(default_factory=list)


class Checkout:
    """A llama.cpp work tree, seen at its HEAD. Uncommitted edits never enter a series."""

    def __init__(self, path: Path) -> None:
        self._repository = open_checkout(path)
        self._head = self._repository.head()
        self._files = Files(self._repository, self._head)

    def select(
        self,
        formats: Sequence[str] = (),
        archs: Sequence[str] = (),
        backends: Sequence[str] = (),
        dropped_archs: Sequence[str] = (),
        dropped_formats: Sequence[str] = (),
    ) -> Selection:
        """The given options, over those that the applied series has recorded."""
        recorded = parse_record(self._files[RECORD_PATH]) if RECORD_PATH in self._files else None
        return change_formats(select((), archs, backends, recorded, dropped_archs), formats, dropped_formats)

    def generate(self, selection: Selection, folder: Path) -> Report:
        base = self._without(self._applied())
        changes, notes = _make_series(base, selection)
        return Report("generated", selection, [str(path) for path in write_patch_files(base, changes, folder)], notes)

    def apply(self, selection: Selection) -> Report:
        recover(self._repository)
        report, applied, changes = self._compare(selection)
        if report.state == "current":
            return report
        self._replace(applied, changes, "tq1gen apply")
        return Report("replaced" if applied else "applied", selection, [c.subject for c in changes], report.notes)

    def status(self) -> Report:
        if was_interrupted(self._repository):
            return Report("interrupted")
        if RECORD_PATH not in self._files:
            return Report("unpatched")
        selection = self.select()
        try:
            return self._compare(selection)[0]
        except InputError as error:
            return Report("outdated", selection, notes=[f"`tq1gen apply` would refuse: {error}"])

    def revert(self) -> Report:
        recover(self._repository)
        applied = self._applied()
        if applied is None:
            return Report("unpatched")
        self._replace(applied, [], "tq1gen revert")
        return Report("reverted", patches=applied.subjects)

    def _applied(self) -> AppliedSeries | None:
        return find_series(self._repository, self._head, self._files) if RECORD_PATH in self._files else None

    def _without(self, applied: AppliedSeries | None) -> Files:
        return Files(self._repository, self._head, applied.removal.files) if applied else self._files

    def _compare(self, selection: Selection) -> tuple[Report, AppliedSeries | None, list[Change]]:
        """Whether HEAD is what these specs give, the series that it has, and the one that it should have."""
        try:
            applied = self._applied()
        except TangledSeries:
            if self._is_complete(selection):
                note = "the series is mixed with other changes, so only the presence of each step was checked"
                return Report("current", selection, notes=[note]), None, []
            raise
        changes, notes = _make_series(self._without(applied), selection)
        wanted = dict(applied.removal.files) if applied else {}
        for change in changes:
            wanted.update(change.files)
        is_current = all(self._files.get(path) == data for path, data in wanted.items())
        subjects = applied.subjects if applied else []
        return Report("current" if is_current else "outdated", selection, subjects, notes), applied, changes

    def _is_complete(self, selection: Selection) -> bool:
        """A series that cannot be taken out, such as a squashed one, still needs nothing if every step is there."""
        try:
            return parse_record(self._files[RECORD_PATH]) == selection and not _make_series(self._files, selection)[0]
        except InputError:
            return False

    def _replace(self, applied: AppliedSeries | None, changes: Sequence[Change], reason: str) -> None:
        parent = self._head
        if applied and applied.rewind_to:
            parent = applied.rewind_to
        elif applied:
            changes = [applied.removal, *changes]
        tip = self._repository.write_commits(parent, changes, self._files.modes) if changes else parent
        move_head(self._repository, self._head, tip, reason)


def _make_series(base: Files, selection: Selection) -> tuple[list[Change], list[str]]:
    changes, notes = make_changes(base, selection, [load_series(backend) for backend in selection.backends])
    if not changes and RECORD_PATH not in base:
        changes = [Change("Record the options of the ternary patch series\n\nThe tree has all of its code.\n", {})]
    if changes:
        changes[0] = Change(changes[0].message, {**changes[0].files, RECORD_PATH: dump_record(selection)})
    sealed = []
    tree: dict[str, bytes | None] = {path: base.get(path) for change in changes for path in change.files}
    for change in changes:
        sealed.append(seal(change, tree))
        tree.update(change.files)
    return sealed, notes
