"""Tile choices for the tensor-core kernels, as an architecture spec gives them."""

from typing import Annotated, Literal

from pydantic import Field

from tq1gen.spec.base import Spec


class DecodeTiles(Spec):
    """The mma.sync kernel for small batches."""

    warps: Literal[8, 16, 24]  # a multiple of 8 blocks is a multiple of 16 bytes
    slots: Annotated[int, Field(ge=2, le=16)]
    slots_in_flight: Annotated[int, Field(ge=1, le=16)]
    max_tokens: Annotated[int, Field(ge=1, le=8)]
    max_activations: Annotated[int, Field(ge=256, le=1 << 20)]


class PrefillTiles(Spec):
    """The wgmma kernel for larger batches. The cycle counts weigh tile widths and splits against each other."""

    tokens: Annotated[tuple[Literal[16, 32, 48, 64, 80, 96, 112, 128], ...], Field(min_length=1)]
    max_splits: Annotated[int, Field(ge=1, le=16)]
    step_cycles: Annotated[int, Field(ge=0, le=100_000)]
    step_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
    split_cycles: Annotated[int, Field(ge=0, le=1_000_000)]
    split_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
