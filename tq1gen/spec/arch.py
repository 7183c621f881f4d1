"""The tile choices of a GPU family."""

from typing import Annotated, Any, get_args

from pydantic import Field, PositiveInt, model_validator

from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.gpus import Gpu, Limits, gpus_between, gpus_of_table
from tq1gen.spec.kernels import DecodeTiles, PrefillTiles
from tq1gen.spec.mmq import MmqRow, MmqTable


class CapabilityRange(Spec):
    """Compute capabilities as llama.cpp counts them, 860 for 8.6. Both ends are included."""

    min: PositiveInt
    max: PositiveInt

    @model_validator(mode="after")
    def _is_in_order(self) -> "CapabilityRange":
        if self.min < 100:
            raise SpecFault(f"compute capabilities count in hundreds, 860 for 8.6, so {self.min} names no GPU", "min")
        if self.min > self.max:
            raise SpecFault(f"`min` is {self.min}, above `max`, {self.max}")
        return self

    def overlaps(self, other: "CapabilityRange") -> bool:
        return self.min <= other.max and other.min <= self.max


class Arch(Spec):
    name: Name
    provenance: str
    compute_capability: CapabilityRange | None = None
    limits: Limits | None = None
    mmq: MmqTable | None = None
    decode: DecodeTiles | None = None
    prefill: PrefillTiles | None = None
    max_attention_cells: Annotated[int, Field(ge=0, le=1 << 30)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, keys: Any) -> Any:
        """Specs and records of 0.2 have attention's limit among the keys of `decode`."""
        match keys:
            case {"decode": {"max_attention_cells": limit, **decode}}:
                return keys | {"decode": decode, "max_attention_cells": limit}
        return keys

    @classmethod
    def kernel_models(cls) -> dict[str, type[Spec]]:
        """The sections that hold the tiles of a tensor-core kernel, by their keys."""
        return {
            key: model
            for key, field in cls.model_fields.items()
            for model in get_args(field.annotation)
            if hasattr(model, "capabilities")
        }

    @property
    def mmq_gpus(self) -> list[Gpu]:
        """The GPUs that get the `mmq` tiles."""
        if self.mmq and self.mmq.table:
            gpus = gpus_of_table(self.mmq.table)
        else:
            gpus = gpus_between(span.min, span.max) if (span := self.compute_capability) else []
        return [gpu.model_copy(update={"limits": self.limits or gpu.limits}) for gpu in gpus]

    def misfit(self, row: MmqRow) -> str | None:
        """Why this row cannot be among the `mmq` tiles."""
        tile = f"an MMQ tile of {row.rows} rows and {row.tokens} tokens"
        if self.mmq and self.mmq.table:
            # A table serves GPUs of all sizes, and each passes over the tiles that are too large for it.
            reasons = [row.lack_of_room(gpu) for gpu in self.mmq_gpus]
            return f"{tile} fits no GPU of its table: {reasons[-1]}" if reasons and all(reasons) else None
        for gpu in self.mmq_gpus:
            if reason := row.unmapped_threads(gpu) or row.lack_of_room(gpu):
                return f"{tile} does not fit compute capability {gpu.capability}: {reason}"
        return None

    def check_usable(self) -> None:
        for index, tile in enumerate(self.mmq.tiles if self.mmq else ()):
            if reason := next(filter(None, map(self.misfit, tile.table_rows)), None):
                raise SpecFault(reason, "mmq", "tiles", index)

    @model_validator(mode="after")
    def _kernels_know_their_gpus(self) -> "Arch":
        if self.mmq and not (self.mmq.table or self.compute_capability):
            raise SpecFault("`mmq` needs `compute_capability` or a `table`, to say on which GPUs it runs", "mmq")
        for key in self.kernel_models():
            if not (tiles := getattr(self, key)):
                continue
            if not self.compute_capability:
                raise SpecFault(f"`{key}` needs `compute_capability`, which says on which GPUs it runs", key)
            for capability in (self.compute_capability.min, self.compute_capability.max):
                if capability not in tiles.capabilities:
                    raise SpecFault(f"compute capability {capability} lacks instructions that `{key}` needs", key)
        return self
