"""Which experts the tokens of a timed MUL_MAT_ID go to."""

import numpy as np
from numpy.typing import NDArray

from tq1gen.runner.ops import Experts


def expert_rotation(experts: Experts, tokens: int) -> list[NDArray[np.int32]]:
    """The `ids` (tokens x used) of successive ops on one tensor, which between them read every expert.

    Each op takes the experts that were read longest ago. Independent draws would find some of them still in the cache.
    """
    random = np.random.default_rng(0)
    # The top entries of log-probabilities plus Gumbel noise are a draw without replacement.
    scores = random.gumbel(size=(tokens, experts.total)) - experts.skew * np.log(np.arange(1, experts.total + 1))
    draw = np.argsort(-scores, axis=1)[:, : experts.used]
    active, rank = np.unique(draw, return_inverse=True)
    order = random.permutation(experts.total).astype(np.int32)
    return [order[(first + rank.reshape(draw.shape)) % experts.total] for first in range(0, experts.total, len(active))]
