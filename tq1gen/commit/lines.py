"""The lines that a commit of the series adds and removes, and how to take them out of a file again."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from tq1gen.errors import InputError

type Versions = Mapping[str, tuple[bytes | None, bytes | None]]  # each file before and after a change

has_word = re.compile(rb"\w").search


class TangledSeries(InputError):
    """The series cannot be told apart from the user's own work, so taking it out could lose some."""


@dataclass(frozen=True)
class Difference:
    """Without context, order or blank lines, so that a rebase or `git am` keeps it."""

    added: Counter[bytes]
    removed: Counter[bytes]

    @classmethod
    def between(cls, before: bytes | None, after: bytes | None) -> "Difference":
        old, new = Counter(filter(None, _lines(before))), Counter(filter(None, _lines(after)))
        return cls(new - old, old - new)

    def __add__(self, other: "Difference") -> "Difference":
        return Difference(self.added + other.added, self.removed + other.removed)

    def is_within(self, other: "Difference") -> bool:
        return self.added <= other.added and self.removed <= other.removed

    def reversed(self) -> "Difference":
        return Difference(self.removed, self.added)


NO_DIFFERENCE = Difference(Counter(), Counter())


def _lines(data: bytes | None) -> list[bytes]:
    return list(map(bytes.strip, (data or b"").splitlines()))


def undo(path: str, before: bytes | None, after: bytes | None, current: bytes | None, *, merged: bool) -> bytes | None:
    """Takes our lines out of a file that others may have changed since.

    A three-way merge would report a conflict for any change next to ours, such as a new type in the same switch.
    In a file that was `merged`, a conflict may have been resolved by dropping a whole passage of ours.
    """
    if current is None or current == before:
        return current
    if _lines(current) == _lines(after) and (before is None or current == after):
        return before
    tangled = TangledSeries(
        f"{path}: lines of the series were changed later, and regenerating them would lose that change. "
        "Undo it, or move it to lines of its own; nothing was modified."
    )
    if before is None or after is None:
        raise tangled
    blocks = SequenceMatcher(None, _lines(after), _lines(current)).get_matching_blocks()
    moved = {block.a + line: block.b + line for block in blocks for line in range(block.size)}
    old, lines = before.splitlines(keepends=True), current.splitlines(keepends=True)
    for kind, old_start, old_end, start, end in SequenceMatcher(None, _lines(before), _lines(after)).get_opcodes():
        if kind == "equal":
            continue
        left = b"".join(lines[moved[line]] for line in range(start, end) if line in moved)
        if merged and start < end and not has_word(left) and any(line not in moved for line in range(start, end)):
            continue
        # Lines that we only removed come back in front of the line that followed them.
        if any(line not in moved for line in range(start, max(end, start + 1))):
            raise tangled
        for line in range(start, end):
            lines[moved[line]] = b""
        lines[moved[start]] = b"".join(old[old_start:old_end]) + lines[moved[start]]
    return b"".join(lines)
