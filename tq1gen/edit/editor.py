"""Works a series spec through a tree, in memory, and returns each patch as the new contents of its files."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tq1gen.edit.mmq_tables import family_misfit, table_name, unused_tables
from tq1gen.edit.questions import struct_members, tree_has
from tq1gen.edit.sites import edit_source
from tq1gen.edit.source import MissingSite, Source
from tq1gen.edit.tree_types import formats_to_register, id_notes
from tq1gen.errors import InputError
from tq1gen.render import Renderer
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Selection, Series
from tq1gen.spec.series import Edit, NewFile, Patch, Requirement, Step
from tq1gen.spec.sites import Site


@dataclass(frozen=True)
class Change:
    """A commit to be: its message, and the whole new contents of its files. None deletes a file."""

    message: str
    files: Mapping[str, bytes | None]

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    def with_paths(self, rename: Callable[[str], str]) -> "Change":
        return Change(self.message, {rename(path): data for path, data in self.files.items()})


class SeriesChanges(NamedTuple):
    changes: list[Change]
    notes: list[str]  # one for each step that was left out
    lost: list[str]  # the subjects of the optional patches for which the tree lacks a site


class MissingPart(Protocol):
    def __call__(self, path: str, *, is_new: bool = False) -> str | None:
        """The name of the part of llama.cpp that holds this path, if the tree does without that part."""


def make_changes(
    tree: Mapping[str, bytes],
    selection: Selection,
    series: Sequence[Series],
    templates: Path = TEMPLATES,
    missing_part: MissingPart = lambda path, is_new=False: None,
) -> SeriesChanges:
    """The patches for a tree, which has its files under llama.cpp's paths."""
    editor = _Editor(tree, selection, templates, missing_part)
    for backend in series:
        editor.check_requirements(backend)
    patches = dict.fromkeys(patch for backend in series for patch in backend.patches)  # backends share some
    changes = [change for patch in patches if (change := editor.make_change(patch))]
    editor.check_existing_files()
    notes = [*editor.notes, *id_notes(tree, selection.formats), *editor.closing_notes(), *selection.lost_kernels()]
    return SeriesChanges(changes, list(dict.fromkeys(notes)), editor.lost)


class _Editor:
    def __init__(
        self, tree: Mapping[str, bytes], selection: Selection, templates: Path, missing_part: MissingPart
    ) -> None:
        self.notes: list[str] = []
        self.lost: list[str] = []
        self._missing_part = missing_part
        self._missing_parts: set[str] = set()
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
        for file, problem in self._unmet(series.requires):
            raise InputError(f"{file}: {problem}. Nothing was modified.")

    def make_change(self, patch: Patch) -> Change | None:
        self._formats = self._selection.formats
        for note in patch.notes:
            self.notes += [self._renderer.text(note.text, **variables).strip() for variables in self._repeats(note)]
        self._formats = tuple(format for format in self._formats if self._renderer.holds(patch.formats, format=format))
        if not self._formats or not self._renderer.holds(patch.when) or not all(map(self._applies, patch.needs)):
            return None
        message = self._renderer.text(patch.message).strip() + "\n"
        try:
            for path, problem in self._unmet(patch.requires):
                raise MissingSite(path, problem)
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
            self.lost.append(subject)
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

    def closing_notes(self) -> Iterator[str]:
        if self._missing_parts:
            yield f"this tree has no {' or '.join(sorted(self._missing_parts))}, so the steps for that do not apply"
        yield from unused_tables(self._archs, self._tables)

    def _applies(self, path: str, *, is_new: bool = False) -> bool:
        if path in self._written or path in self._sources or not (part := self._missing_part(path, is_new=is_new)):
            return True
        self._missing_parts.add(part)
        return False

    def _unmet(self, requirements: Sequence[Requirement]) -> Iterator[tuple[str, str]]:
        """The file of each, and what is wrong with it."""
        for requirement in requirements:
            for variables in self._repeats(requirement):
                file, tokens, otherwise = (
                    self._renderer.text(text, **variables)
                    for text in (requirement.file, requirement.contains, requirement.otherwise)
                )
                if self._applies(file) and not tree_has(self._tree, file, tokens):
                    yield file, f"no `{tokens}`. {otherwise.strip().removesuffix('.')}"

    def _add(self, file: NewFile) -> None:
        renderer = self._renderer_for(self._selection.formats) if file.shared else self._renderer
        for variables in self._repeats(file):
            path = renderer.text(file.path, **variables)
            if (file.shared and path in self._written) or not self._applies(path, is_new=True):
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
        if not self._applies(pattern):
            return []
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
