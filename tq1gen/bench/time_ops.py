"""Times a plan's ops. The contenders of one case run back to back, so that a drifting clock meets them alike."""

import time
from collections.abc import Iterator

from tq1gen.bench.report import OP, Case
from tq1gen.bench.session import Session
from tq1gen.runner.device import Device
from tq1gen.runner.not_timed import NotTimed

# Large batches drive a GPU to its power limit, and the clock that it then falls to would slow whatever is timed next.
_HEAVY_TOKENS = 128
_REST_SECONDS = 0.25


def time_ops(session: Session) -> Iterator[Case]:
    """Yields a case when the report has its figures."""
    for op in session.plan.ops:
        case = Case(OP, op.shape, op.n)
        for contender in session.turns(session.plan.contenders):
            if session.report.was_not_timed(case, contender):
                continue
            worker = session.variants[contender.variant].worker
            try:
                result = worker.call(Device.time_op, op, contender.type, session.settings.rotate_bytes)
            except NotTimed as reason:
                session.report.timing(case, contender).not_timed = reason
                continue
            timing = session.report.timing(case, contender)
            timing.samples += result.microseconds
            timing.read_bytes, timing.rotated_bytes = result.read_bytes, result.rotated_bytes
            if op.n >= _HEAVY_TOKENS and not session.settings.cpu:
                time.sleep(_REST_SECONDS)
        yield case
