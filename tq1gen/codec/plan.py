"""From a format's geometry to the loads that decode a block.

Four lanes decode a block together. Each yields one 32-bit word of four digits for every 16 weights,
which is the shape that dp4a, the MMQ tiles and int8 MMA fragments all take.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tq1gen.codec.layout import Place, Span, places_of, spans_of
from tq1gen.codec.windows import Window, values_by_key, windows_of
from tq1gen.spec import Format
from tq1gen.spec.packing import DigitOrder

LANES = 4
WORD_BYTES = 4
GROUP = LANES * WORD_BYTES
_FEW_LOADS = 4
_FEW_ORDERED_LOADS = 8
_LONGEST_RUN = 32

Group = tuple[Place, ...]  # the 16 digits of one output word: four for each lane


@dataclass(frozen=True)
class Load:
    """One step of a decoder. It fills the word `outputs[n]` of all lanes with `groups[n]`.

    word:      each lane loads its own four of 16 adjacent bytes, and a word is one digit of each.
    permuted:  the same load, with the digits in the packing's cheapest order.
    tail:      each lane loads its own two of 8 adjacent bytes, and fills their last word from some other byte.
    halves:    each half of a word is one digit of two adjacent bytes.
    byte:      each lane loads its own one of 4 adjacent bytes, and takes four digits from it.
    nibble:    all lanes load the same 2 bytes of eight digits, and each takes its own four digits.
    scattered: no pattern fits, so each digit is loaded alone.
    """

    kind: Literal["word", "permuted", "tail", "halves", "byte", "nibble", "scattered"]
    groups: tuple[Group, ...]
    outputs: tuple[int, ...] = ()

    @property
    def offset(self) -> int:
        return self.groups[0][0].byte

    def bytes(self, slot: int) -> list[int]:
        """For each lane, the byte of the block that fills this byte of the last word."""
        return [place.byte for place in self.groups[-1][slot::WORD_BYTES]]

    def digits(self, slot: int) -> list[int]:
        return [place.digit for place in self.groups[-1][slot::WORD_BYTES]]


@dataclass(frozen=True)
class DecodePlan:
    spans: tuple[Span, ...]
    ordered: tuple[Load, ...]  # yields the weights in their own order
    permuted: tuple[Load, ...]  # cheaper, for kernels that can reorder the activations to match
    positions: tuple[int, ...]  # where `permuted` puts each weight
    windows: tuple[Window, ...]  # for the CPU's shuffles
    values_by_key: tuple[int, ...]  # the table in which they look weights up

    @property
    def is_lean(self) -> bool:
        """Whether `permuted` needs so few registers that the tensor-core kernels' tightest forms have room for it."""
        return len(self.permuted) <= _FEW_LOADS and not _any_scattered(self.permuted)

    @property
    def is_orderly(self) -> bool:
        """Whether `ordered` needs so few registers that MMVQ and MMQ may decode several blocks at once."""
        return len(self.ordered) <= _FEW_ORDERED_LOADS and not _any_scattered(self.ordered)


def _any_scattered(loads: Sequence[Load]) -> bool:
    """Each of its digits has an offset and a factor for the lane, which the compiler keeps in registers."""
    return any(load.kind == "scattered" for load in loads)


def plan_decoder(block_format: Format) -> DecodePlan:
    places = places_of(block_format)
    ordered = _numbered(_ordered_loads(places), places)
    order = block_format.byte_packing.permuted_order
    permuted = _numbered(_permuted_loads(places, order), _in_long_runs(places) if order else places)
    positions = {
        place: output * GROUP + slot
        for load in permuted
        for output, group in zip(load.outputs, load.groups, strict=True)
        for slot, place in enumerate(group)
    }
    moved = tuple(positions[place] for place in places)
    return DecodePlan(
        spans_of(block_format), ordered, permuted, moved, windows_of(block_format), values_by_key(block_format)
    )


def _in_long_runs(places: Sequence[Place]) -> list[Place]:
    """The order of a format that has these bytes in runs of 32, then 16, 8 and so on, as TQ1_0 does.

    The numbers of the words sway ptxas, and some make the decode kernel spill. In this order, formats with the same
    bytes get the same decoder.
    """
    offsets = sorted({place.byte for place in places})
    run_of: dict[int, int] = {}
    while left := offsets[len(run_of) :]:
        length = min(_LONGEST_RUN, 1 << len(left).bit_length() - 1)
        run_of |= dict.fromkeys(left[:length], left[0])
    return sorted(places, key=lambda place: (run_of[place.byte], place.digit, place.byte))


def _numbered(loads: Iterator[Load], places: Sequence[Place]) -> tuple[Load, ...]:
    """Gives the words their numbers, by the first of `places` in each."""
    weights = {place: weight for weight, place in enumerate(places)}
    by_offset = sorted(loads, key=lambda load: load.offset)
    groups = sorted(
        (group for load in by_offset for group in load.groups), key=lambda g: min(map(weights.__getitem__, g))
    )
    return tuple(replace(load, outputs=tuple(map(groups.index, load.groups))) for load in by_offset)


def _group(offset: int, lane_bytes: int, word: Sequence[tuple[int, int]]) -> Group:
    """The digits that the lanes yield if each takes `word`'s (byte, digit) from its own share of adjacent bytes."""
    return tuple(Place(offset + lane * lane_bytes + byte, digit) for lane in range(LANES) for byte, digit in word)


def _digit_of_each_byte(offset: int, digit: int) -> Group:
    return _group(offset, WORD_BYTES, [(byte, digit) for byte in range(WORD_BYTES)])


def _byte_by_byte(offset: int) -> Group:
    return _group(offset, 1, [(0, digit) for digit in range(WORD_BYTES)])


def _nibble_by_nibble(offset: int) -> Group:
    return tuple(Place(offset + byte, digit) for byte in range(2) for digit in range(GROUP // 2))


def _groups_of(places: Sequence[Place]) -> list[Group]:
    return [tuple(places[first : first + GROUP]) for first in range(0, len(places), GROUP)]


def _ordered_loads(places: Sequence[Place]) -> Iterator[Load]:
    words: defaultdict[int, list[Group]] = defaultdict(list)
    for group in _groups_of(places):
        offset, digit = group[0]
        halves = zip(group[::2], group[1::2], strict=True)
        if offset % 2 == 0 and group == _digit_of_each_byte(offset, digit):
            words[offset].append(group)
        elif group == _byte_by_byte(offset):
            yield Load("byte", (group,))
        elif offset % 2 == 0 and group == _nibble_by_nibble(offset):
            yield Load("nibble", (group,))
        elif all(low.byte % 2 == 0 and high == (low.byte + 1, low.digit) for low, high in halves):
            yield Load("halves", (group,))
        else:
            yield Load("scattered", (group,))
    yield from (Load("word", tuple(groups)) for groups in words.values())


def _permuted_loads(places: Sequence[Place], order: DigitOrder) -> Iterator[Load]:
    """Takes the cheapest loads first, wherever their digits are still free. The order of the weights plays no part."""
    free = set(places)
    offsets = sorted({place.byte for place in places})

    def take(*groups: Group) -> bool:
        wanted = {place for group in groups for place in group}
        fits = len(wanted) == GROUP * len(groups) and wanted <= free
        if fits:
            free.difference_update(wanted)
        return fits

    even_offsets = [offset for offset in offsets if offset % 2 == 0]  # blocks are only 2-byte aligned
    if order:
        for offset in even_offsets:
            if take(*(groups := [_group(offset, WORD_BYTES, word) for word in order])):
                yield Load("permuted", tuple(groups))
    for offset in even_offsets:
        digits = sorted(place.digit for place in free if place.byte == offset)
        if digits and take(*(groups := [_digit_of_each_byte(offset, digit) for digit in digits])):
            yield Load("word", tuple(groups))
    if order:
        for offset in even_offsets:
            if take(*(groups := _tail(offset, order, free))):
                yield Load("tail", tuple(groups))
    for offset in even_offsets:
        if take(group := _nibble_by_nibble(offset)):
            yield Load("nibble", (group,))
    for offset in offsets:
        if take(group := _byte_by_byte(offset)):
            yield Load("byte", (group,))
    yield from (Load("scattered", (group,)) for group in _groups_of(sorted(free)))


def _tail(offset: int, order: DigitOrder, free: set[Place]) -> list[Group]:
    """The words of a `tail` load. The last is short if too few other bytes have two free digits."""
    others = sorted(place for place in free if not offset <= place.byte < offset + 2 * LANES)
    pairs = [
        (place, after)
        for place in others[::-1]
        if place.digit % 2 == 0 and (after := Place(place.byte, place.digit + 1)) in free
    ]
    own = _group(offset, 2, order[-1][:2])
    last = [
        place for lane, pair in enumerate(sorted(pairs[:LANES])) for place in (*own[2 * lane : 2 * lane + 2], *pair)
    ]
    return [_group(offset, 2, order[0]), _group(offset, 2, order[1]), tuple(last)]
