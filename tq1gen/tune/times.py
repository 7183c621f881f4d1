"""How two sets of timings compare."""

import math
from collections.abc import Mapping
from statistics import geometric_mean

from tq1gen.bench.ops import Op

Times = Mapping[Op, float]  # microseconds

NOISE = 0.015  # two timings of one kernel can differ by this share


def ratio(times: Times, base: Times) -> float:
    return geometric_mean(times[op] / base[op] for op in times)


def differing(times: Times, base: Times) -> list[Op]:
    return [op for op in times if abs(math.log(times[op] / base[op])) > NOISE]


def gain(times: Times, base: Times) -> float:
    """The shares of time saved, summed over the products that differ by more than noise."""
    return sum(math.log(base[op] / times[op]) for op in differing(times, base))
