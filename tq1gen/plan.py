"""From a format's geometry to the loads that decode a block.

Four lanes decode a block together. Each yields one 32-bit word of four digits for every 16 weights,
which is the shape that dp4a, the MMQ tiles and int8 MMA fragments all take.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tq1gen.spec import Format

LANES = 4
WORD_BYTES = 4
GROUP = LANES * WORD_BYTES

# What each packing's `permuted_digits` in templates/cuda/packing.cuh returns for the four bytes of a word:
# one (byte, digit) for each byte of each output word. A packing with no entry has no cheaper order.
PERMUTED_ORDERS = {
    "base3": (
        ((0, 2), (0, 0), (1, 2), (1, 0)),
        ((0, 3), (0, 1), (1, 3), (1, 1)),
        ((2, 2), (2, 0), (3, 2), (3, 0)),
        ((2, 3), (2, 1), (3, 3), (3, 1)),
        ((0, 4), (1, 4), (2, 4), (3, 4)),
    )
}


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

    def place(self, weight: int) -> Place:
        run, within = divmod(weight - self.first, self.run_weights)
        return Place(self.offset + run * self.bytes + within % self.bytes, within // self.bytes)


@dataclass(frozen=True)
class Load:
    """One step of a decoder. It fills the words in `outputs` from the bytes at `offset`.

    word:      each lane loads its own word, and digit n of its bytes goes to `outputs[n]`.
    permuted:  the same load, with the digits in the packing's cheapest order.
    stacked:   all lanes load one word, and lane n takes digit n of its bytes.
    byte:      each lane loads its own byte and takes four digits from it.
    scattered: no pattern fits, so each digit is located alone.
    """

    kind: Literal["word", "permuted", "stacked", "byte", "scattered"]
    offset: int
    outputs: tuple[int | None, ...]


@dataclass(frozen=True)
class DecodePlan:
    spans: tuple[Span, ...]
    ordered: tuple[Load, ...]  # yields the weights in their own order
    permuted: tuple[Load, ...]  # cheaper, for kernels that can reorder the activations to match
    positions: tuple[int, ...]  # where `permuted` puts each weight


def plan_decoder(block_format: Format) -> DecodePlan:
    spans = _spans(block_format)
    places = [span.place(weight) for span in spans for weight in range(span.first, span.end)]
    ordered = _ordered_loads(places)
    order = PERMUTED_ORDERS.get(block_format.packing, ())
    permuted = tuple(_cheapest(load, len(order)) for load in ordered)
    moved = {place: position for load in permuted for place, position in _moved_places(load, order).items()}
    return DecodePlan(spans, ordered, permuted, tuple(moved.get(place, i) for i, place in enumerate(places)))


def _spans(block_format: Format) -> tuple[Span, ...]:
    spans: list[Span] = []
    for run in block_format.runs:
        offset = block_format.field_offset(run.field) + run.offset
        spans.append(Span(spans[-1].end if spans else 0, offset, run.bytes, run.digits, run.repeat))
    return tuple(spans)


def _ordered_loads(places: Sequence[Place]) -> tuple[Load, ...]:
    loads = []
    outputs_by_offset: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for output in range(len(places) // GROUP):
        group = places[output * GROUP : (output + 1) * GROUP]
        offset, digit = group[0]
        aligned = offset % 2 == 0  # words are loaded as two halves
        if aligned and group == [(offset + i, digit) for i in range(GROUP)]:
            outputs_by_offset[offset][digit] = output
        elif aligned and group == [(offset + i % WORD_BYTES, i // WORD_BYTES) for i in range(GROUP)]:
            loads.append(Load("stacked", offset, (output,)))
        elif group == [(offset + i // WORD_BYTES, i % WORD_BYTES) for i in range(GROUP)]:
            loads.append(Load("byte", offset, (output,)))
        else:
            loads.append(Load("scattered", offset, (output,)))
    for offset, outputs in outputs_by_offset.items():
        loads.append(Load("word", offset, tuple(outputs.get(digit) for digit in range(max(outputs) + 1))))
    return tuple(sorted(loads, key=lambda load: load.offset))


def _cheapest(load: Load, permuted_digits: int) -> Load:
    if load.kind == "stacked":
        return Load("byte", load.offset, load.outputs)
    if load.kind == "word" and len(load.outputs) == permuted_digits and None not in load.outputs:
        return Load("permuted", load.offset, load.outputs)
    return load


def _moved_places(load: Load, order: Sequence[Sequence[tuple[int, int]]]) -> dict[Place, int]:
    """The position of each digit that `load` may yield out of weight order."""
    if load.kind == "permuted":
        lane_stride, words = WORD_BYTES, order
    elif load.kind == "byte":
        lane_stride, words = 1, [[(0, digit) for digit in range(WORD_BYTES)]]
    else:
        return {}
    return {
        Place(load.offset + lane * lane_stride + byte, digit): output * GROUP + lane * WORD_BYTES + slot
        for output, word in zip(load.outputs, words, strict=True)
        if output is not None
        for lane in range(LANES)
        for slot, (byte, digit) in enumerate(word)
    }
