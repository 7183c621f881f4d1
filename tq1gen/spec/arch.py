"""The tile choices of a GPU family."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, StringConstraints, model_validator

from tq1gen.spec.base import Name, Spec, SpecFault
from tq1gen.spec.kernels import DecodeTiles, PrefillTiles

# The limits are those that llama.cpp asserts for each row of a table.
Tokens = Annotated[int, Field(ge=8, le=128, multiple_of=8)]


class MmqRow(Spec):
    """One row of an mmq-config table."""

    threads: int
    occupancy: int
    rows: int
    tokens: int
    stream_k: bool
    fallback: bool


class MmqTile(Spec):
    """Rows that differ only in their token count."""

    tokens: Annotated[tuple[Tokens, ...], Field(min_length=1)]
    rows: Literal[32, 64, 128]  # llama.cpp checks no bounds in a matrix whose rows are a multiple of 128
    threads: Annotated[int, Field(ge=32, le=512, multiple_of=32)]
    occupancy: Annotated[int, Field(ge=1, le=8)]
    stream_k: bool = False
    fallback: bool = False


class MmqTable(Spec):
    table: Annotated[str, StringConstraints(to_lower=True)]
    tiles: tuple[MmqTile, ...]

    @property
    def rows(self) -> list[MmqRow]:
        return [MmqRow(**{**dict(tile), "tokens": tokens}) for tile in self.tiles for tokens in tile.tokens]

    @model_validator(mode="after")
    def _check_rows(self) -> "MmqTable":
        seen = set()
        for index, tile in enumerate(self.tiles):
            for tokens in tile.tokens:
                if (tokens, tile.fallback) in seen:
                    raise SpecFault(f"a second tile for {tokens} tokens, which would never be chosen", "tiles", index)
                seen.add((tokens, tile.fallback))
        if len({tile.fallback for tile in self.tiles}) < 2:
            raise SpecFault(
                "llama.cpp needs tiles with `fallback: true`, for ragged matrices, and tiles without", "tiles"
            )
        return self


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
    mmq: MmqTable | None = None
    decode: DecodeTiles | None = None
    prefill: PrefillTiles | None = None

    @model_validator(mode="after")
    def _kernels_know_their_gpus(self) -> "Arch":
        for key in ("decode", "prefill"):
            if not (tiles := getattr(self, key)):
                continue
            if not self.compute_capability:
                raise SpecFault(f"`{key}` needs `compute_capability`, which says on which GPUs it runs", key)
            for capability in (self.compute_capability.min, self.compute_capability.max):
                if capability not in tiles.capabilities:
                    raise SpecFault(f"compute capability {capability} lacks instructions that `{key}` needs", key)
        return self
