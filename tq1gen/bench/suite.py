"""The suite spec: which ops and model shapes are timed, and beside which types."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, NonNegativeInt, PositiveInt, model_validator

from tq1gen.errors import InputError
from tq1gen.resources import SPECS
from tq1gen.runner.ops import parse_ops
from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.reader import read_spec


class ModelShape(Spec):
    name: str
    architecture: Literal["bitnet", "llama", "qwen3", "qwen3moe"]
    width: PositiveInt
    feed_forward: PositiveInt  # of one expert, where there are experts
    layers: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_width: PositiveInt = 128
    vocabulary: PositiveInt
    experts: NonNegativeInt = 0
    experts_used: NonNegativeInt = 0

    @property
    def has_head_norms(self) -> bool:
        return self.architecture.startswith("qwen3")

    @property
    def is_bitnet(self) -> bool:
        """It has a norm before each projection back to the width, a scale for each matrix, and no output matrix."""
        return self.architecture == "bitnet"

    @model_validator(mode="after")
    def _check(self) -> "ModelShape":
        if self.heads % self.kv_heads:
            raise SpecFault("`heads` must be a multiple of `kv_heads`", "kv_heads")
        if self.is_bitnet and self.heads * self.head_width != self.width:
            raise SpecFault("in bitnet, `heads` times `head_width` must be `width`", "heads")
        if not self.architecture.endswith("moe"):
            if self.experts or self.experts_used:
                raise SpecFault(f"{self.architecture} has no experts", "architecture")
        elif not 0 < self.experts_used <= self.experts:
            raise SpecFault(f"{self.architecture} needs `experts_used` between 1 and `experts`", "experts_used")
        return self


def _check_notation(text: str) -> str:
    try:
        parse_ops(text)
    except InputError as error:
        raise SpecFault(str(error)) from error
    return text


class Suite(Spec):
    yardsticks: tuple[Name, ...] = ()
    ops: tuple[Annotated[str, AfterValidator(_check_notation)], ...] = ()
    models: tuple[ModelShape, ...] = ()

    @model_validator(mode="after")
    def _check_names(self) -> "Suite":
        for index, shape in enumerate(self.models):
            if any(shape.name == earlier.name for earlier in self.models[:index]):
                raise SpecFault(f"two models are named `{shape.name}`", "models", index)
        return self

    def model(self, name: str) -> ModelShape:
        shapes = {shape.name: shape for shape in self.models}
        if name not in shapes:
            raise InputError(f"{name}: no such model in the suite, which has: {', '.join(shapes) or 'none'}")
        return shapes[name]


def load_suite(path: Path | None = None) -> Suite:
    """The shipped suite, or a user's, which has the shipped yardsticks unless it names its own."""
    shipped = read_spec(Suite, SPECS / "bench" / "default.yaml")
    if path is None:
        return shipped
    suite = read_spec(Suite, path)
    return suite.model_copy(update={"yardsticks": suite.yardsticks or shipped.yardsticks})
