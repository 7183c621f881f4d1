"""Works a series spec through a tree, in memory, and returns each patch as the new contents of its files."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any

from tq1gen.edit.mmq_tables import family_misfit, table_name, unused_tables
from tq1gen.edit.questions import struct_members, tree_has
from tq1gen.edit.sites import edit_source
from tq1gen.edit.source import MissingSite, Source
from tq1gen.edit.tree_types import formats_to_register
from tq1gen.errors import InputError
from tq1gen.render import Renderer
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Selection, Series
from tq1gen.spec.series import Edit, NewFile, Patch, Step
from tq1gen.spec.sites import Site


@dataclass(frozen=True)
class Change:
    """A commit to be: its message, and the whole new contents of its files. None deletes a file."""

    message: str
    files: Mapping[str, bytes | None]

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


def make_changes(
    tree: Mapping[str, bytes], selection: Selection, series: Sequence[Series], templates: Path = TEMPLATES
) -> tuple[list[Change], list[str]]:
    """The patches for this tree, and a note for each step that was left out."""
    editor = _Editor(tree, selection, templates)
    for backend in series:
        editor.check_requirements(backend)
    patches = dict.fromkeys(patch for backend in series for patch in backend.patches)  # backends share some
    changes = [change for patch in patches if (change := editor.make_change(patch))]
    editor.check_existing_files()
    return changes, list(dict.fromkeys([*editor.notes, *editor.unused_tables(), *selection.lost_kernels()]))


class _Editor:
    def __init__(self, tree: Mapping[str, bytes], selection: Selection, templates: Path) -> None:
        self.notes: list[str] = []
        self._tree = tree
        self._selection = selection
        self._archs = selection.ranked_archs
        self._formats = selection.formats  # of the patch at hand
        self._written: dict[str, bytes] = {}  # by earlier patches
        self._left_out: dict[str, str] = {}  # new files, and the subjects of the patches that would have added them
        self._sources: dict[str, Source] = {}
        self._expected: dict[str, Source] = {}  # new files that the tree has, as the series would make them
        self._tables: set[str] = set()
        variables: dict[str, Any] = {
            "new_formats": formats_to_register(tree, selection.formats),
            "tree_has": partial(tree_has, tree),
            "patched_has": partial(tree_has, ChainMap(self._written, tree)),  # type: ignore[arg-type]
            "struct_members": partial(struct_members, tree),
            "family_misfit": cache(partial(family_misfit, tree, self._archs)),
        }
        self._renderer_for = cache(partial(Renderer, archs=self._archs, templates=templates, **variables))

    @property
    def _renderer(self) -> Renderer:
        return self._renderer_for(self._formats)

    def check_requirements(self, series: Series) -> None:
        for requirement in series.requires:
            for variables in self._repeats(requirement):
                file, tokens, otherwise = (
                    self._renderer.text(text, **variables)
                    for text in (requirement.file, requirement.contains, requirement.otherwise)
                )
                if not tree_has(self._tree, file, tokens):
                    raise InputError(f"{file}: no `{tokens}`. {otherwise.strip()} Nothing was modified.")

    def make_change(self, patch: Patch) -> Change | None:
        self._formats = self._selection.formats
        for note in patch.notes:
            self.notes += [self._renderer.text(note.text, **variables).strip() for variables in self._repeats(note)]
        self._formats = tuple(format for format in self._formats if self._renderer.holds(patch.formats, format=format))
        if not self._formats or not self._renderer.holds(patch.when):
            return None
        message = self._renderer.text(patch.message).strip() + "\n"
        try:
            for path in patch.needs:
                self._source(path)
            for file in patch.files:
                self._add(file)
            for edit in patch.edits:
                self._try_edit(edit)
        except MissingSite as error:
            if not patch.optional:
                raise
            subject = message.splitlines()[0]
            self._left_out.update({path: subject for path in self._sources if self._committed(path) is None})
            self._sources.clear()
            self.notes.append(f'left out "{subject}": {error.problem}')
            return None
        files = {path: source.data for path, source in self._sources.items() if source.data != self._committed(path)}
        self._written.update(files)
        return Change(message, files) if files else None

    def check_existing_files(self) -> None:
        """Comes last, since a later patch may edit a file that an earlier one adds."""
        for path, source in self._expected.items():
            if self._tree[path].split() != source.data.split():
                raise InputError(f"{path}: the tree has a file of its own here. Move it away; nothing was modified.")

    def unused_tables(self) -> Iterator[str]:
        return unused_tables(self._archs, self._tables)

    def _add(self, file: NewFile) -> None:
        renderer = self._renderer_for(self._selection.formats) if file.shared else self._renderer
        for variables in self._repeats(file):
            path = renderer.text(file.path, **variables)
            if file.shared and path in self._written:
                continue
            data = renderer.file(file.template, **variables).encode()
            if path not in self._tree:
                self._sources[path] = Source(path, data)
                continue
            self.notes.append(f"{path}: already there")
            if not file.keep_existing:
                self._expected[path] = Source(path, data)

    def _try_edit(self, edit: Edit) -> None:
        try:
            self._edit(edit)
        except MissingSite as error:
            if not edit.optional:
                raise
            self.notes.append(f"left out an edit that only adds speed: {error.problem}")

    def _edit(self, edit: Edit) -> None:
        repeats = self._repeats(edit)
        # Each text lands next to the neighbour, so below it the last one must go in first.
        for variables in repeats if getattr(edit.site, "before", None) else reversed(repeats):
            site = self._render_site(edit.site, variables)
            if edit.template:
                render = partial(self._renderer.file, edit.template, **variables)
            else:
                render = partial(self._renderer.text, edit.text or "", **variables)
            for pattern in edit.file:
                for path in self._paths(self._renderer.text(pattern, **variables), site):
                    if site.kind == "mmq_rows":
                        self._tables.add(table_name(path))
                    self.notes += edit_source(self._source(path), site, render, self._archs)

    def _repeats(self, step: Step) -> list[dict[str, Any]]:
        """The template variables for each time that the step is carried out."""
        repeats = [{"format": format} for format in self._formats] if step.each else [{}]
        return [variables for variables in repeats if self._renderer.holds(step.when, **variables)]

    def _render_site(self, site: Site, variables: dict[str, Any]) -> Site:
        def render(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(render, value))
            return self._renderer.text(value, **variables) if isinstance(value, str) else value

        return site.model_copy(update={key: render(value) for key, value in site})

    def _paths(self, pattern: str, site: Site) -> list[str]:
        if "*" not in pattern:
            return [pattern]
        neighbour = getattr(site, "after", None) or getattr(site, "before", None) or ""
        paths = [
            path for path in sorted(self._tree) if fnmatchcase(path, pattern) and self._source(path).contains(neighbour)
        ]
        if not paths:
            raise MissingSite(pattern, f"no such file has `{neighbour}`")
        return paths

    def _committed(self, path: str) -> bytes | None:
        return self._written[path] if path in self._written else self._tree.get(path)

    def _source(self, path: str) -> Source:
        if path in self._expected:
            return self._expected[path]
        if path not in self._sources:
            data = self._committed(path)
            if data is None:
                subject = self._left_out.get(path)
                raise MissingSite(path, f'it comes with "{subject}"' if subject else "no such file")
            self._sources[path] = Source(path, data)
        return self._sources[path]
