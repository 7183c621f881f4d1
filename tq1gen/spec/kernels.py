"""Tile choices for the tensor-core kernels, as an architecture spec gives them."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from tq1gen.spec.base import Spec

_ASYNC_COPIES = range(800, 100_000)  # the compute capabilities that have cp.async and mbarriers


class DecodeTiles(Spec):
    """The single-launch kernel for small batches."""

    capabilities: ClassVar = _ASYNC_COPIES

    slots: Annotated[int, Field(ge=2, le=16)]
    slots_in_flight: Annotated[int, Field(ge=1, le=16, description="while the ring first fills")]
    early_slots: Annotated[int, Field(ge=1, le=16, description="loaded while the previous product runs")] = 8
    copy_bytes: Annotated[int, Field(ge=256, le=3600, description="the longest bulk copy")] = 1800
    max_tokens: Annotated[int, Field(ge=1, le=8)]
    max_activations: Annotated[int, Field(ge=256, le=1 << 20, description="tokens times row length")]
    max_regrouped_tiles: Annotated[int, Field(ge=0, le=24, description="on each SM, for a larger batch")] = 6
    max_ids_per_expert: Annotated[int, Field(ge=0, le=1000)] = 2

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, keys: Any) -> Any:
        """Specs and records of 0.1.0 size rounds, which the kernel does not have."""
        if not isinstance(keys, dict):
            return keys
        return {key: value for key, value in keys.items() if key not in ("round_slots", "round_sums")}


class PrefillTiles(Spec):
    """The kernel for larger batches. The cycle counts weigh tile widths and splits against each other."""

    capabilities: ClassVar = _ASYNC_COPIES

    tokens: Annotated[tuple[Literal[16, 32, 48, 64, 80, 96, 112, 128], ...], Field(min_length=1)]
    max_splits: Annotated[int, Field(ge=1, le=16)]
    step_cycles: Annotated[int, Field(ge=0, le=100_000)]
    step_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
    tile_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
    split_cycles: Annotated[int, Field(ge=0, le=1_000_000)]
    split_cycles_per_token: Annotated[int, Field(ge=0, le=1000)]
