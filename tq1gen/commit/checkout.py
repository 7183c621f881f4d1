"""The life of a series in a checkout: generate, apply, status and revert."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tq1gen.commit.folder_store import UNDO_PATH, FolderStore, has_folder_series
from tq1gen.commit.git_process import GitError
from tq1gen.commit.git_store import GitStore, repository_around
from tq1gen.commit.lines import TangledSeries
from tq1gen.commit.patch_files import squash, write_patch_files
from tq1gen.commit.record import RECORD_PATH, dump_record, parse_record
from tq1gen.commit.repository import Files
from tq1gen.commit.seals import seal
from tq1gen.commit.store import AppliedSeries, Overlay, Store, final_files
from tq1gen.edit import Change, SeriesChanges, make_changes
from tq1gen.errors import InputError
from tq1gen.spec import Selection, change_formats, load_series, select
from tq1gen.tree import GGML_HEADER, Layout, SpecView, find_layout, folder_prefix, is_llama

type State = Literal[
    "generated", "applied", "replaced", "reverted", "current", "incomplete", "outdated", "unpatched", "interrupted"
]

_RECORD_ALONE = "Record the options of the ternary patch series\n\n{reason}\n"


@dataclass(frozen=True)
class SeriesReport:
    state: State
    selection: Selection | None = None
    patches: list[str] = field(default_factory=list)  # subjects, or the paths of generated files
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # the subjects of the patches for which the tree lacks a site


class Checkout:
    """A tree that has ggml in it. One that git tracks is seen at its HEAD, and any other as it is on disk."""

    def __init__(self, path: Path) -> None:
        self._named = path.resolve()
        self.layout, self._store = _open(path)
        self._home = folder_prefix(self.layout.home, self._store.root)
        self._record = self._home + RECORD_PATH

    def recorded(self) -> Selection | None:
        """The specs of the applied series."""
        files = self._store.files
        return parse_record(files[self._record]) if self._record in files else None

    def select(
        self,
        formats: Sequence[str] = (),
        archs: Sequence[str] = (),
        backends: Sequence[str] = (),
        dropped_archs: Sequence[str] = (),
        dropped_formats: Sequence[str] = (),
    ) -> Selection:
        """The given options, over those that the applied series has recorded."""
        selection = select((), archs, backends, self.recorded(), dropped_archs)
        return change_formats(selection, formats, dropped_formats)

    def generate(self, selection: Selection, folder: Path, *, squashed: bool = False) -> SeriesReport:
        if isinstance(self._store, FolderStore) and self._store.was_interrupted():
            raise InputError(f"{self._store.root}: an earlier run was interrupted. Run `tq1gen apply` or `revert`.")
        base = self._without(self._applied())
        changes, notes, lost = self._make_series(base, selection)
        if squashed and changes:
            changes = [squash(changes)]
        top, notes = self._patch_folder(), [*self._patch_advice(), *notes]
        home = folder_prefix(self.layout.home, top)
        names = {path: home + path.removeprefix(self._home) for path in final_files(changes)}
        paths = write_patch_files(
            {name: base[path] for path, name in names.items() if path in base},
            {names[path]: mode for path, mode in self._store.modes(names).items()},
            [change.with_paths(names.__getitem__) for change in seal(changes, base, self._home)],
            folder,
        )
        return SeriesReport("generated", selection, list(map(str, paths)), notes, lost)

    def apply(self, selection: Selection) -> SeriesReport:
        self._store.recover()
        report, applied, changes = self._compare(selection)
        if report.state == "current":
            return report
        self._replace(applied, changes, "tq1gen apply")
        subjects, notes = [change.subject for change in changes], [*self._whereabouts(), *report.notes]
        return replace(report, state="replaced" if applied else "applied", patches=subjects, notes=notes)

    def status(self) -> SeriesReport:
        if self._store.was_interrupted():
            return SeriesReport("interrupted")
        if (selection := self.recorded()) is None:
            return SeriesReport("unpatched")
        try:
            report = self._compare(selection)[0]
        except GitError:
            raise
        except InputError as error:
            return SeriesReport("outdated", selection, notes=[f"`tq1gen apply` would refuse: {error}"])
        return replace(report, state="incomplete") if report.state == "current" and report.lost else report

    def revert(self, *, keep_options: bool = False) -> SeriesReport:
        self._store.recover()
        applied = self._applied()
        if applied is None or (keep_options and applied.removal.files.keys() == {self._record}):
            return SeriesReport("unpatched")
        message = _RECORD_ALONE.format(reason="The series is taken out, and `tq1gen apply` brings it back with these.")
        kept = [Change(message, {self._record: self._store.files[self._record]})] if keep_options else []
        self._replace(applied, kept, "tq1gen revert")
        return SeriesReport("reverted", patches=applied.subjects)

    def _applied(self) -> AppliedSeries | None:
        return self._store.find_series() if self._record in self._store.files else None

    def _without(self, applied: AppliedSeries | None) -> Mapping[str, bytes]:
        return Overlay(self._store.files, applied.removal.files if applied else {})

    def _replace(self, applied: AppliedSeries | None, changes: Sequence[Change], reason: str) -> None:
        self._store.replace(applied, seal(changes, self._without(applied), self._home), reason)

    def _compare(self, selection: Selection) -> tuple[SeriesReport, AppliedSeries | None, list[Change]]:
        """Whether the tree is what these specs give, the series that it has, and the one that it should have."""
        try:
            applied = self._applied()
        except TangledSeries:
            if report := self._report_if_all_there(selection):
                return report, None, []
            raise
        changes, notes, lost = self._make_series(self._without(applied), selection)
        wanted = final_files([applied.removal, *changes] if applied else changes)
        is_current = all(self._store.files.get(path) == data for path, data in wanted.items())
        subjects = applied.subjects if applied else []
        return SeriesReport("current" if is_current else "outdated", selection, subjects, notes, lost), applied, changes

    def _report_if_all_there(self, selection: Selection) -> SeriesReport | None:
        """A series that cannot be taken out, such as an amended one, still needs nothing if every step is there."""
        if self.recorded() != selection:
            return None
        try:
            changes, _, lost = self._make_series(self._store.files, selection)
        except GitError:
            raise
        except InputError:
            return None
        note = "the series cannot be told from other changes, so only the presence of each step was checked"
        return None if changes else SeriesReport("current", selection, notes=[note], lost=lost)

    def _make_series(self, base: Mapping[str, bytes], selection: Selection) -> SeriesChanges:
        """The patches under the store's paths, with the record in the first."""
        view = SpecView(base, self.layout, self._store.root)
        series = [load_series(backend) for backend in selection.backends]
        made = make_changes(view, selection, series, missing_part=view.missing_part)
        changes = [change.with_paths(view.own_path) for change in made.changes]
        if not changes and self._record not in base:
            changes = [Change(_RECORD_ALONE.format(reason="The tree has all of its code."), {})]
        if changes:
            changes[0] = Change(changes[0].message, {**changes[0].files, self._record: dump_record(selection)})
        return made._replace(changes=changes)

    def _whereabouts(self) -> Iterator[str]:
        if self.layout.home != self._named:
            yield f"the series is in {self.layout.home}"
        if isinstance(self._store, FolderStore):
            yield f"git does not track this tree, so {UNDO_PATH} keeps what `tq1gen revert` needs"
        if isinstance(self._store, GitStore) and (superproject := self._store.superproject()):
            yield f"the commits are in a submodule of {superproject}, and `git submodule update` there would leave them"

    def _patch_folder(self) -> Path:
        """Where the paths in patch files start: in the named folder, but `git am` cannot reach into a submodule."""
        if not self.layout.home.is_relative_to(self._named):
            return self.layout.home
        is_submodule = isinstance(self._store, GitStore) and self._store.root.is_relative_to(self._named)
        return self._store.root if is_submodule else self._named

    def _patch_advice(self) -> list[str]:
        top = self._patch_folder()
        if isinstance(self._store, FolderStore):
            return [f"this tree has no git history, so apply the patches with `patch -p1` in {top}"]
        if directory := folder_prefix(top, self._store.root):
            return [f"the patches are for a folder of {self._store.root}, so give `git am` --directory={directory}"]
        return [] if top == self._named else [f"the patches are for the repository {top}"]


def _open(path: Path) -> tuple[Layout, Store]:
    layout = find_layout(path)
    # A folder that was patched without git keeps that way of working, even if it is committed later.
    if not has_folder_series(layout.home) and (repository := repository_around(layout.ggml)):
        root, files = repository.root, Files(repository, repository.head())

        def is_tracked(file: Path) -> bool:
            return file.is_relative_to(root) and file.relative_to(root).as_posix() in files

        # A sparse checkout has llama in its commits, though not on disk.
        if not layout.llama and layout.ggml.name == "ggml" and is_llama(layout.ggml.parent, is_tracked):
            layout = replace(layout, llama=layout.ggml.parent)
        if is_tracked(layout.ggml / GGML_HEADER) and (not layout.llama or is_llama(layout.llama, is_tracked)):
            return layout, GitStore(repository, files, layout.home)
    return layout, FolderStore(layout.home)
