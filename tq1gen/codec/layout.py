"""Which digit of which byte holds each weight of a block."""

from dataclasses import dataclass
from typing import NamedTuple

from tq1gen.spec import Format


class Place(NamedTuple):
    """Where a weight is stored: a byte of the block, and a digit of that byte."""

    byte: int
    digit: int


@dataclass(frozen=True)
class Span:
    """`repeat` runs that hold weights `first` to `end` - 1, starting at byte `offset` of the block."""

    first: int
    offset: int
    bytes: int
    digits: int
    repeat: int

    @property
    def run_weights(self) -> int:
        return self.bytes * self.digits

    @property
    def end(self) -> int:
        return self.first + self.run_weights * self.repeat

    @property
    def end_offset(self) -> int:
        return self.offset + self.bytes * self.repeat

    def place(self, weight: int) -> Place:
        run, within = divmod(weight - self.first, self.run_weights)
        return Place(self.offset + run * self.bytes + within % self.bytes, within // self.bytes)


def spans_of(block_format: Format) -> tuple[Span, ...]:
    spans: list[Span] = []
    for run in block_format.runs:
        offset = block_format.field_offset(run.field) + run.offset
        spans.append(Span(spans[-1].end if spans else 0, offset, run.bytes, run.digits, run.repeat))
    return tuple(spans)


def places_of(block_format: Format) -> list[Place]:
    """In the order of the weights."""
    return [span.place(weight) for span in spans_of(block_format) for weight in range(span.first, span.end)]
