"""The ways in which a byte holds several digits. Every stage takes a packing's facts from here."""

from dataclasses import dataclass
from typing import Literal

PackingName = Literal["base3", "bits2", "bits1"]

# Words of four (byte, digit) each.
DigitOrder = tuple[tuple[tuple[int, int], ...], ...]


@dataclass(frozen=True)
class Packing:
    """The digits of a byte form a number below `combinations`, which the byte stores as a fraction of 256, rounded up:

        number = sum(digit[n] * place_values[n])      byte     = ceil(number * 256 / combinations)
        number = byte * combinations // 256           digit[n] = number // place_values[n] % radix

    With 256 combinations the byte is the number itself.
    """

    radix: int
    place_values: tuple[int, ...]
    # Decoders yield the unsigned code `digit * code_step`, and a weight is `(code - zero_point) * scale`.
    code_step: int = 1
    # What `permuted_digits` in templates/formats/packing.cuh makes of four bytes, if it has a cheaper order than
    # theirs. Its `tail_digits` returns the first two of these words, and the last with two other digits on top.
    permuted_order: DigitOrder = ()

    @property
    def digits_per_byte(self) -> int:
        return len(self.place_values)

    @property
    def combinations(self) -> int:
        return self.radix * max(self.place_values)

    @property
    def is_fraction(self) -> bool:
        """Otherwise each digit is a field of bits."""
        return self.combinations != 256

    @property
    def codes(self) -> tuple[int, ...]:
        """The code of each digit."""
        return tuple(digit * self.code_step for digit in range(self.radix))


PACKINGS: dict[PackingName, Packing] = {
    "base3": Packing(
        radix=3,
        place_values=(81, 27, 9, 3, 1),
        permuted_order=(
            ((0, 2), (0, 0), (1, 2), (1, 0)),
            ((0, 3), (0, 1), (1, 3), (1, 1)),
            ((2, 2), (2, 0), (3, 2), (3, 0)),
            ((2, 3), (2, 1), (3, 3), (3, 1)),
            ((0, 4), (1, 4), (2, 4), (3, 4)),
        ),
    ),
    "bits2": Packing(radix=4, place_values=(1, 4, 16, 64)),
    # The codes 0 and 2 lie on either side of a whole zero point, which gives -1 and 1.
    "bits1": Packing(radix=2, place_values=(1, 2, 4, 8, 16, 32, 64, 128), code_step=2),
}
