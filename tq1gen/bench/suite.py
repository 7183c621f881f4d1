"""The suite spec: which ops and model layouts are timed, and beside which types."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from tq1gen.errors import InputError
from tq1gen.layouts.spec import Layouts, ModelLayout, small_layouts
from tq1gen.resources import SPECS
from tq1gen.runner.ops import parse_ops
from tq1gen.spec.base import Name, SpecFault
from tq1gen.spec.reader import read_spec

_DEFAULT = SPECS / "bench" / "default.yaml"
_UNTUNED = SPECS / "bench" / "untuned.yaml"


def _check_notation(text: str) -> str:
    try:
        parse_ops(text)
    except InputError as error:
        raise SpecFault(str(error)) from error
    return text


class Suite(Layouts):
    yardsticks: tuple[Name, ...] = ()
    ops: tuple[Annotated[str, AfterValidator(_check_notation)], ...] = ()

    def model(self, name: str) -> ModelLayout:
        """The suite's own, or else a shipped one."""
        layouts = {layout.name: layout for layout in self.models}
        if name not in layouts:
            shipped = [*read_spec(Suite, _DEFAULT).models, *read_spec(Suite, _UNTUNED).models, *small_layouts()]
            layouts |= {layout.name: layout for layout in shipped}
        if name not in layouts:
            raise InputError(f"{name}: no such model; choose from: {', '.join(layouts)}")
        return layouts[name]


def load_suite(path: Path | None = None) -> Suite:
    """The shipped suite, or a user's, which has the shipped yardsticks unless it names its own."""
    shipped = read_spec(Suite, _DEFAULT)
    if path is None:
        return shipped
    suite = read_spec(Suite, path)
    return suite.model_copy(update={"yardsticks": suite.yardsticks or shipped.yardsticks})
