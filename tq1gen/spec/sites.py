"""The places in upstream's files where an edit can go."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from tq1gen.spec.base import Spec, SpecFault

Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class CaseSite(Spec):
    kind: Literal["case", "label"]
    function: Names
    after: str
    within: str | None = None
    matches: PositiveInt = 1


class IncludeSite(Spec):
    kind: Literal["include"]
    after: str


class _BesideSite(Spec):
    before: str | None = None
    after: str | None = None

    @property
    def anchor(self) -> str:
        """The first tokens of the neighbour."""
        return self.before or self.after or ""

    @model_validator(mode="after")
    def _has_one_position(self) -> "_BesideSite":
        positions = [key for key in ("before", "after", "at") if key in type(self).model_fields]
        if sum(bool(getattr(self, key)) for key in positions) != 1:
            raise SpecFault("a site needs exactly one of " + ", ".join(f"`{key}`" for key in positions))
        return self


class DeclarationSite(_BesideSite):
    kind: Literal["declaration"]


class StatementSite(_BesideSite):
    kind: Literal["statement"]
    function: Names
    at: Literal["start"] | None = None
    inside: bool = False  # the tokens may stand anywhere in the neighbour
    uses: Names = ()


class ExpressionSite(Spec):
    kind: Literal["expression"]
    function: Names
    after: str | None = None
    around: str | None = None
    uses: Names = ()

    @property
    def anchor(self) -> str:
        return self.after or self.around or ""

    @model_validator(mode="after")
    def _has_one_anchor(self) -> "ExpressionSite":
        if bool(self.after) == bool(self.around):
            raise SpecFault("an expression site needs either `after` or `around`")
        return self


class CmakeSite(_BesideSite):
    kind: Literal["cmake"]


class ElementSite(Spec):
    kind: Literal["element"]
    list: Names
    after: str


class EnumeratorSite(Spec):
    kind: Literal["enumerator"]
    enum: str
    count: str | None = None


class HeadingSite(Spec):
    kind: Literal["heading"]
    before: str


class MmqRowsSite(Spec):
    kind: Literal["mmq_rows"]
    after: str


Site = Annotated[
    CaseSite
    | IncludeSite
    | DeclarationSite
    | StatementSite
    | ExpressionSite
    | CmakeSite
    | ElementSite
    | EnumeratorSite
    | HeadingSite
    | MmqRowsSite,
    Field(discriminator="kind"),
]
