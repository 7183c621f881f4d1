"""The matrix products that can be timed, and their one-line notation."""

import re
from dataclasses import dataclass

from tq1gen.errors import InputError

_COUNT = r"[1-9][0-9]{0,8}"
_NOTATION = re.compile(
    rf"(?P<m>{_COUNT})x(?P<k>{_COUNT})"
    rf"(?:/(?P<used>{_COUNT})of(?P<total>{_COUNT})(?P<down>/down)?(?:/skew(?P<skew>[0-9]{{1,2}}(?:\.[0-9]+)?))?)?"
    rf":(?P<batches>{_COUNT}(?:,{_COUNT})*)"
)


@dataclass(frozen=True)
class Experts:
    """What turns a MUL_MAT into a MUL_MAT_ID."""

    used: int
    total: int
    down: bool = False  # each of a token's experts has an input of its own, as in a down projection
    skew: float = 0.0  # the Zipf exponent of the experts' popularity


@dataclass(frozen=True)
class Op:
    """An m x k matrix, or one for each expert, times the activations of n tokens."""

    m: int
    k: int
    n: int
    experts: Experts | None = None

    @property
    def shape(self) -> str:
        """The notation without the batch size."""
        parts = [f"{self.m}x{self.k}"]
        if self.experts:
            parts.append(f"{self.experts.used}of{self.experts.total}")
            if self.experts.down:
                parts.append("down")
            if self.experts.skew:
                parts.append(f"skew{self.experts.skew:g}")
        return "/".join(parts)


def parse_ops(text: str) -> list[Op]:
    """One op for each batch size in text such as `12288x4096:1,8,512`."""
    match = _NOTATION.fullmatch(text)
    if not match:
        raise InputError(
            f"{text!r} is not an op. Write MxK[/USEDofTOTAL[/down][/skewS]]:N[,N...], "
            "such as 12288x4096:1,8,512 or 768x2048/8of128:1"
        )
    experts = None
    if match["used"]:
        experts = Experts(int(match["used"]), int(match["total"]), bool(match["down"]), float(match["skew"] or 0))
        if experts.used > experts.total:
            raise InputError(f"{text!r} uses {experts.used} experts, but has only {experts.total}")
    return [Op(int(match["m"]), int(match["k"]), int(n), experts) for n in match["batches"].split(",")]
