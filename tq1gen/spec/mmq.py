"""Tiles for llama.cpp's MMQ kernel, and whether a GPU has room for one."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints, model_validator

from tq1gen.spec.base import Spec, SpecFault
from tq1gen.spec.gpus import Gpu

# The limits are those that llama.cpp asserts for each row of a table.
Tokens = Annotated[int, Field(ge=8, le=128, multiple_of=8)]

_WARP = 32
_MMA_ROWS_PER_WARP = 16
# Shared memory as mmq_get_nbytes_shared counts it, for weights in the tile layout of Q8_0.
_MMA_ROW_BYTES = 304
_DP4A_ROW_BYTES = 293
_TOKEN_BYTES = 144
_WORD_BYTES = 4
_MAX_THREAD_REGISTERS = 255
_OTHER_REGISTERS = 24  # the fewest that ptxas gives a kernel: operands, addresses and counters


class MmqRow(Spec):
    """One row of an mmq-config table."""

    threads: int
    occupancy: int
    rows: int
    tokens: int
    stream_k: bool
    fallback: bool

    def lack_of_room(self, gpu: Gpu) -> str | None:
        """Why so many blocks of this tile do not fit a multiprocessor, with the arithmetic."""
        limits, blocks = gpu.limits, self.occupancy
        row_bytes = _MMA_ROW_BYTES if gpu.mma else _DP4A_ROW_BYTES
        padding = -self.tokens * _TOKEN_BYTES % (self.threads * _WORD_BYTES)
        memory = self.rows * row_bytes + self.tokens * (_TOKEN_BYTES + _WORD_BYTES) + padding
        needs = (
            f"it needs {self.rows} x {row_bytes} + {self.tokens} x {_TOKEN_BYTES + _WORD_BYTES} + {padding} "
            f"= {memory} bytes of shared memory"
        )
        if memory > limits.block_memory * 1024:
            return f"{needs}, but a block may have {limits.block_memory * 1024}"
        if limits.memory and blocks * memory > limits.memory * 1024:
            return f"{needs}, so {blocks} blocks need {blocks * memory}, but there are {limits.memory * 1024}"
        if limits.threads and blocks * self.threads > limits.threads:
            return f"{blocks} blocks x {self.threads} = {blocks * self.threads} threads, but {limits.threads} may run"
        if limits.registers:
            sums = self.rows * self.tokens // self.threads
            share = min(limits.registers // (blocks * self.threads), _MAX_THREAD_REGISTERS)
            if sums + _OTHER_REGISTERS > share:
                return (
                    f"a thread needs {self.rows} x {self.tokens} / {self.threads} + {_OTHER_REGISTERS} = "
                    f"{sums + _OTHER_REGISTERS} registers, but may have "
                    f"min({limits.registers} / ({blocks} x {self.threads}), {_MAX_THREAD_REGISTERS}) = {share}"
                )
        return None

    def unmapped_threads(self, gpu: Gpu) -> str | None:
        """Why llama.cpp's kernel for an NVIDIA GPU would compile with so many threads, and give wrong results."""
        warps = self.threads // _WARP
        if gpu.mma and warps * _MMA_ROWS_PER_WARP != self.rows:
            threads = self.rows // _MMA_ROWS_PER_WARP * _WARP
            return f"each warp takes {_MMA_ROWS_PER_WARP} rows, so it needs {threads} threads, not {self.threads}"
        if not gpu.mma and (self.tokens % warps or warps not in (2, 4, 8, 16)):
            return (
                f"its warps share the tokens evenly and must be 2, 4, 8 or 16, but {self.threads} / {_WARP} = {warps}"
            )
        return None


class MmqTile(Spec):
    """Rows that differ only in their token count."""

    tokens: Annotated[tuple[Tokens, ...], Field(min_length=1)]
    rows: Literal[32, 64, 128]  # llama.cpp checks no bounds in a matrix whose rows are a multiple of 128
    threads: Annotated[int, Field(ge=32, le=512, multiple_of=32)]
    occupancy: Annotated[int, Field(ge=1, le=8)]
    stream_k: bool = False
    fallback: bool = False

    @property
    def table_rows(self) -> list[MmqRow]:
        return [MmqRow(**{**dict(self), "tokens": tokens}) for tokens in self.tokens]


class MmqTable(Spec):
    """The rows of the family's own GPUs or, with `table`, of all that llama.cpp serves through that table."""

    table: Annotated[str, StringConstraints(to_lower=True)] | None = None
    tiles: tuple[MmqTile, ...]

    @property
    def rows(self) -> list[MmqRow]:
        return [row for tile in self.tiles for row in tile.table_rows]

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
