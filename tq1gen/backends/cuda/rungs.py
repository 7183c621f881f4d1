"""What `verify` climbs for CUDA."""

from functools import partial

from tq1gen.backends.cuda import compilation, devices, ops, profile, sanitizer, sass
from tq1gen.verify import architectures, decoder, model
from tq1gen.verify.ladder import Rung

RUNGS = {
    "decoder": Rung(decoder.check),
    "compile": Rung(compilation.check),
    "ops": Rung(ops.check),
    "model": Rung(model.check),
    "architectures": Rung(architectures.check),
    "profile": Rung(profile.check),
    "devices": Rung(devices.check, chosen_by="--rung"),
    "memcheck": Rung(partial(sanitizer.check, tool="memcheck"), chosen_by="--sanitizer"),
    "racecheck": Rung(partial(sanitizer.check, tool="racecheck"), chosen_by="--sanitizer"),
    "sass": Rung(sass.check, chosen_by="--baseline"),
    "other-ops": Rung(ops.check_other_types, chosen_by="--rung"),
}
