"""What `verify` climbs for HIP. None of it needs a GPU."""

from tq1gen.backends.hip import compilation
from tq1gen.verify import decoder
from tq1gen.verify.ladder import Rung

RUNGS = {
    "decoder": Rung(decoder.check),
    "compile": Rung(compilation.check),
}
