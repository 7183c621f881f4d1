"""How a CPU's 16-byte shuffle gathers the digits of a block, 16 weights at a time."""

from dataclasses import dataclass
from itertools import batched

from tq1gen.codec.layout import places_of
from tq1gen.spec import Format
from tq1gen.spec.packing import Packing

WINDOW = 16
_KEYS = 16


@dataclass(frozen=True)
class Window:
    """Weight i lies in the byte `offset + bytes[i]`. templates/register/cpu-simd.h explains selectors and keys."""

    offset: int
    bytes: tuple[int, ...]
    selectors: tuple[int, ...]


def windows_of(block_format: Format) -> tuple[Window, ...]:
    """None of them reaches beyond the block. There are none if some 16 weights lie too far apart."""
    windows: list[Window] = []
    for places in batched(places_of(block_format), WINDOW):
        offset = min(*(place.byte for place in places), block_format.block_bytes - WINDOW)
        if windows and all(0 <= place.byte - windows[-1].offset < WINDOW for place in places):
            offset = windows[-1].offset  # which saves a load
        indices = tuple(place.byte - offset for place in places)
        if offset < 0 or max(indices) >= WINDOW:
            return ()
        selectors = tuple(_selector(block_format.byte_packing, place.digit) for place in places)
        windows.append(Window(offset, indices, selectors))
    return tuple(windows)


def values_by_key(block_format: Format) -> tuple[int, ...]:
    packing = block_format.byte_packing
    if packing.is_fraction:
        return block_format.values
    nibble_places = [place_value for place_value in packing.place_values if place_value < _KEYS]
    values = {digit * place: value for digit, value in enumerate(block_format.values) for place in nibble_places}
    return tuple(values.get(key, 0) for key in range(_KEYS))


def _selector(packing: Packing, digit: int) -> int:
    place_value = packing.place_values[digit]
    return max(packing.place_values) // place_value if packing.is_fraction else (packing.radix - 1) * place_value
