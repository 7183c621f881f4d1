"""How two sets of timings compare."""

import math
from collections.abc import Mapping
from statistics import geometric_mean

from tq1gen.runner.ops import Op

Times = Mapping[Op, float]  # microseconds

NOISE = 0.015  # two timings of one kernel can differ by this share
_DOUBLE_WEIGHT = 0.1  # a product that is this far behind counts twice


def ratio(times: Times, base: Times) -> float:
    return geometric_mean(times[op] / base[op] for op in times)


def differing(times: Times, base: Times) -> list[Op]:
    return [op for op in times if abs(math.log(times[op] / base[op])) > NOISE]


def gain(times: Times, base: Times, quickest: Times) -> float:
    """The shares of time saved, summed over the products that differ by more than noise.

    A product weighs more the further it is behind its quickest, so that none is given up for small gains on others.
    """

    def loss(microseconds: float, op: Op) -> float:
        behind = math.log(microseconds / quickest[op])
        return behind + behind**2 / _DOUBLE_WEIGHT

    return sum(loss(base[op], op) - loss(times[op], op) for op in differing(times, base))
