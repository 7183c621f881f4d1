"""The values to try for each key of a kernel's tiles. They follow from the type and bounds of the key alone."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tq1gen.spec.base import Spec

Tiles = Mapping[str, Spec]  # by kernel

_COARSE_STEPS = 8


def extremes(tiles: Spec, key: str) -> list[Any]:
    """Where neither of these changes the time of a product, no value between them is likely to."""
    ladder = _ladder(tiles, key)
    return [tuple(ladder), (ladder[0],)] if key in tiles.list_keys() else [ladder[0], ladder[-1]]


def others(tiles: Spec, key: str) -> list[Any]:
    """A few values across the range, and those next to the present one. For a list: one member more or less."""
    ladder, present = _ladder(tiles, key), getattr(tiles, key)
    if key in tiles.list_keys():
        return [tuple(sorted({*present} ^ {member})) for member in ladder]
    below, above = [rung for rung in ladder if rung < present], [rung for rung in ladder if rung > present]
    coarse = ladder[:: -(-len(ladder) // _COARSE_STEPS)]
    return sorted({*coarse, *below[-1:], *above[:1]})


def changed(tiles: Tiles, kernel: str, values: Mapping[str, Any]) -> Tiles | None:
    """None if the spec's own rules refuse the result."""
    try:
        return {**tiles, kernel: tiles[kernel].model_validate({**dict(tiles[kernel]), **values})}
    except ValidationError:
        return None


def whole_lists(tiles: Spec) -> dict[str, tuple[int, ...]]:
    return {key: tuple(_ladder(tiles, key)) for key in tiles.list_keys()}


def middle(tiles: Spec) -> dict[str, Any]:
    """A start that owes nothing to the present values, which may hide each other's effects."""
    ladders = {key: _ladder(tiles, key) for key in type(tiles).model_fields}
    return {key: ladder[len(ladder) * 2 // 3] for key, ladder in ladders.items()} | whole_lists(tiles)


def _ladder(tiles: Spec, key: str) -> list[Any]:
    """The allowed values, or of a range its ends and 1, 2, 3, 4, 6, 8, 12 and so on."""
    schema = tiles.model_json_schema()["properties"][key]
    schema = schema.get("items", schema)
    if "enum" in schema:
        return sorted(schema["enum"])
    if schema["type"] == "boolean":
        return [False, True]
    low, high, step = schema["minimum"], schema["maximum"], schema.get("multipleOf", 1)
    rungs = {low, high, *(factor << shift for factor in (1, 3) for shift in range(high.bit_length()))}
    return sorted(rung for rung in rungs if low <= rung <= high and rung % step == 0)
