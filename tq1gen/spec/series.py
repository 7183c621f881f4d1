"""The patches of a backend, in order."""

from typing import Literal

from pydantic import NonNegativeInt, model_validator

from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.sites import Names, Site


class Step(Spec):
    each: Literal["format"] | None = None
    when: str | None = None


class Requirement(Step):
    """Tokens that a file of the tree must contain for a series or a patch to make sense there."""

    file: str
    contains: str
    otherwise: str


class Note(Step):
    """A line for the user's report."""

    text: str


class NewFile(Step):
    path: str
    template: str
    keep_existing: bool = False
    shared: bool = False  # it covers all formats, and only the first patch that lists it writes it


class Edit(Step):
    file: Names
    site: Site
    text: str | None = None
    template: str | None = None
    optional: bool = False

    @model_validator(mode="after")
    def _has_one_text(self) -> "Edit":
        if (self.text is None) == (self.template is None):
            raise SpecFault("an edit needs either `text` or `template`")
        return self


class Kernel(Spec):
    """A kernel that a profile of the patched build must show, or with `at_most`, one that a fusion removes."""

    name: Names  # of several, any one will do
    runs_in: Literal["generation", "prompts"]
    models: tuple[Literal["dense", "moe", "hybrid"], ...] = ("dense", "moe", "hybrid")
    path: Literal["default", "portable"] = "default"
    at_most: NonNegativeInt | None = None  # launches, for one prompt or one token


class Patch(Spec):
    message: str
    when: str | None = None
    formats: str | None = None  # a condition on `format`; the patch serves only those that meet it
    optional: bool = False
    requires: tuple[Requirement, ...] = ()  # an unmet one counts as a missing site
    needs: Names = ()  # files of earlier patches; the lack of one counts as a missing site
    kernels: tuple[Kernel, ...] = ()
    notes: tuple[Note, ...] = ()
    files: tuple[NewFile, ...] = ()
    edits: tuple[Edit, ...] = ()


class SeriesFile(Spec):
    """A series as its file gives it, with the patches by name."""

    name: Name
    requires: tuple[Requirement, ...] = ()
    patches: tuple[str, ...]


class Series(Spec):
    name: Name
    requires: tuple[Requirement, ...] = ()
    patches: tuple[Patch, ...]
