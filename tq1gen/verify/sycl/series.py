"""The SYCL series is there, and what it computes from a block equals ggml's result on the host."""

import re
from functools import partial
from pathlib import Path

from tq1gen.build.backend import SYCL
from tq1gen.resources import TEMPLATES
from tq1gen.spec import Format
from tq1gen.verify import decoder, series
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject

_ROUTE = SYCL.sources / "ternary/fp16-route.hpp"
_SUPPORT = SYCL.sources / "ternary/support.hpp"


def check(subject: Subject) -> Outcome:
    """Looks for the FP16 route, since that is all that the series adds to a tree with kernels of its own."""
    if subject.checkout:
        return series.judge(subject, partial(_is_named_in, subject.checkout / _ROUTE))
    # A binary does not say which types take the route. The `route` rung finds out.
    has_route = b"ternary fp16 GEMM" in subject.build().device_code().read_bytes()
    return series.judge(subject, lambda _: has_route)


def check_decoder(subject: Subject) -> Outcome:
    served = [format for format in subject.formats if _is_named_in(subject.sources() / _SUPPORT, format)]
    if not served:
        raise NotRun("this tree has SYCL kernels of its own, so the series has no decoder")
    return decoder.check(subject, TEMPLATES / "sycl/host-check.cpp", served)


def _is_named_in(header: Path, format: Format) -> bool:
    return header.is_file() and format.ggml_type.encode() in re.findall(rb"\w+", header.read_bytes())
