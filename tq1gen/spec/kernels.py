"""Tile choices for the tensor-core kernels, as an architecture spec gives them."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tq1gen.spec.base import Spec


class DecodeTiles(Spec):
    """The single-launch kernel for small batches."""

    capabilities: ClassVar = range(800, 100_000)  # that have cp.async and mbarriers

    slots: Annotated[int, Field(ge=2, le=16)]
    slots_in_flight: Annotated[int, Field(ge=1, le=16)]
    round_slots: Annotated[int, Field(ge=1, le=64)]
    round_sums: Annotated[int, Field(ge=1, le=64)]
    max_tokens: Annotated[int, Field(ge=1, le=8)]
    max_activations: Annotated[int, Field(ge=256, le=1 << 20)]
    max_ids_per_expert: Annotated[int, Field(ge=0, le=1000)]


class PrefillTiles(Spec):
    """The wgmma kernel for larger batches. The cycle counts weigh tile widths and splits against each other."""

    capabilities: ClassVar = range(900, 901)  # that have wgmma

    tokens: Annotated[tuple[Literal[16, 32, 48, 64, 80, 96, 112, 128], ...], Field(min_length=1)]
    max_splits: Annotated[int, Field(ge=1, le=16)]
    step_cycles: Annotated[int, Field(ge=0, le=100_000)]
    step_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
    tile_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
    split_cycles: Annotated[int, Field(ge=0, le=1_000_000)]
    split_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
