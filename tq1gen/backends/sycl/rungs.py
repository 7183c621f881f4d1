"""What `verify` climbs for SYCL."""

from tq1gen.backends.sycl import decoder, model, ops, route
from tq1gen.verify.ladder import Rung

RUNGS = {
    "decoder": Rung(decoder.check),
    "ops": Rung(ops.check),
    "route": Rung(route.check),
    "model": Rung(model.check),
}
