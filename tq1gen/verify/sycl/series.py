"""The SYCL series is there, and what it computes from a block equals ggml's result on the host."""

from tq1gen.build.backend import SYCL
from tq1gen.resources import TEMPLATES
from tq1gen.verify import decoder, series
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject

_ROUTE = SYCL.sources / "ternary/fp16-route.hpp"
_BLOCKS = SYCL.sources / "ternary/blocks.hpp"


def check(subject: Subject) -> Outcome:
    """Looks for the FP16 route, since that is all that the series adds to a tree with kernels of its own."""
    if subject.checkout:
        route = subject.checkout / _ROUTE
        names = route.read_bytes().replace(b";", b" ").split() if route.is_file() else []
        return series.judge(subject, lambda format: format.ggml_type.encode() in names)
    # A binary does not say which types take the route. The `route` rung finds out.
    has_route = b"ternary fp16 GEMM" in subject.build().device_code().read_bytes()
    return series.judge(subject, lambda _: has_route)


def check_decoder(subject: Subject) -> Outcome:
    if not (subject.sources() / _BLOCKS).is_file():
        raise NotRun("this tree has SYCL kernels of its own, so the series has no decoder")
    return decoder.check(subject, TEMPLATES / "sycl/host-check.cpp")
