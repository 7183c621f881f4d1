"""A model's layout: its sizes, and what else decides which tensors and metadata its file has."""

from functools import cache
from typing import Literal, get_args

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from tq1gen.resources import SPECS
from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.reader import read_spec

# The keys of a layout that only some architectures read.
Feature = Literal["experts", "delta_net", "sliding_window", "swiglu_clamp", "rotation", "tied_output"]


class ModelArchitecture(Spec):
    head_norms: bool = False  # each head of Q and K is normed
    gated_attention: bool = False  # Q is twice as wide, and holds a gate for attention's output
    sub_norms: bool = False  # a norm precedes each projection back to the width
    matrix_scales: bool = False  # each matrix has a scale tensor
    always_tied: bool = False  # the embedding serves as the output matrix
    feed_forward_norm: str = "ffn_norm"
    needs: tuple[Feature, ...] = ()
    takes: tuple[Feature, ...] = ()


class _Architectures(Spec):
    architectures: dict[str, ModelArchitecture]


@cache
def _architectures() -> dict[str, ModelArchitecture]:
    return read_spec(_Architectures, SPECS / "bench" / "architectures.yaml").architectures


class Rope(Spec):
    width: PositiveInt | None = None  # the values of a head that are rotated; by default all
    base: PositiveFloat | None = None
    sections: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None


class DeltaNet(Spec):
    key_heads: PositiveInt
    value_heads: PositiveInt
    head_width: PositiveInt = 128
    convolution: PositiveInt = 4

    @property
    def values(self) -> int:
        return self.value_heads * self.head_width

    @property
    def channels(self) -> int:
        """Q, K and V side by side, as the convolution reads them."""
        return 2 * self.key_heads * self.head_width + self.values

    @model_validator(mode="after")
    def _check(self) -> "DeltaNet":
        if self.value_heads % self.key_heads:
            raise SpecFault("`value_heads` must be a multiple of `key_heads`", "value_heads")
        return self


class ModelLayout(Spec):
    name: str
    architecture: str
    width: PositiveInt
    feed_forward: PositiveInt  # of one expert, where there are experts
    layers: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_width: PositiveInt = 128
    vocabulary: PositiveInt
    experts: NonNegativeInt = 0
    experts_used: NonNegativeInt = 0
    tied_output: bool = False
    rope: Rope = Rope()
    delta_net: DeltaNet | None = None
    sliding_window: PositiveInt | None = None
    full_attention_interval: PositiveInt = 4  # the other layers are delta nets, or have the sliding window
    swiglu_clamp: PositiveFloat | None = None
    rotation: PositiveInt | None = None  # the block size of the Hadamard transform before each product
    weights_per_scale: PositiveInt = 256
    tensor_types: dict[str, Name] = {}  # noqa: RUF012 - pydantic copies it. Other matrices have the file's type.

    @property
    def traits(self) -> ModelArchitecture:
        return _architectures()[self.architecture]

    @property
    def is_tied(self) -> bool:
        return self.tied_output or self.traits.always_tied

    def has_full_attention(self, layer: int) -> bool:
        return not (self.delta_net or self.sliding_window) or (layer + 1) % self.full_attention_interval == 0

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, name: str) -> str:
        if name not in _architectures():
            raise SpecFault(f"no architecture `{name}`; choose from: {', '.join(_architectures())}")
        return name

    @model_validator(mode="after")
    def _check_features(self) -> "ModelLayout":
        if "experts" in self.traits.needs and not 0 < self.experts_used <= self.experts:
            raise SpecFault(f"{self.architecture} needs `experts_used` between 1 and `experts`", "experts_used")
        if self.experts_used and not self.experts:
            raise SpecFault(f"{self.architecture} has no experts", "experts_used")
        for feature in get_args(Feature):
            if feature in self.traits.needs and not getattr(self, feature):
                raise SpecFault(f"{self.architecture} needs `{feature}`", "architecture")
            if getattr(self, feature) and feature not in (*self.traits.needs, *self.traits.takes):
                raise SpecFault(f"{self.architecture} has no {feature.replace('_', ' ')}", feature)
        if self.delta_net and not self.rope.sections:
            raise SpecFault(f"{self.architecture} needs `sections` in `rope`", "rope")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> "ModelLayout":
        from tq1gen.layouts.tensors import rotated_widths, tensors_of  # it imports this module

        if self.heads % self.kv_heads:
            raise SpecFault("`heads` must be a multiple of `kv_heads`", "kv_heads")
        if self.traits.sub_norms and self.heads * self.head_width != self.width:
            raise SpecFault(f"in {self.architecture}, `heads` times `head_width` must be `width`", "heads")
        if (self.rope.width or 0) > self.head_width:
            raise SpecFault("RoPE's `width` must be at most `head_width`", "rope")
        if self.rotation and (self.rotation.bit_count() > 1 or any(k % self.rotation for k in rotated_widths(self))):
            widths = ", ".join(map(str, rotated_widths(self)))
            raise SpecFault(f"`rotation` must be a power of two that divides each of {widths}", "rotation")
        matrices = {tensor.role for tensor in tensors_of(self) if tensor.is_matrix}
        for role in self.tensor_types.keys() - matrices:
            raise SpecFault(f"no matrix `{role}`; the model has: {', '.join(sorted(matrices))}", "tensor_types", role)
        return self


class Layouts(Spec):
    models: tuple[ModelLayout, ...] = ()

    @model_validator(mode="after")
    def _check_names(self) -> "Layouts":
        for index, layout in enumerate(self.models):
            if any(layout.name == earlier.name for earlier in self.models[:index]):
                raise SpecFault(f"two models are named `{layout.name}`", "models", index)
        return self


def small_layouts() -> tuple[ModelLayout, ...]:
    """The published layouts at a size that a CPU runs in moments, with their real heads and states."""
    return read_spec(Layouts, SPECS / "bench" / "small.yaml").models
