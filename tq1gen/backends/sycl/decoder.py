"""What the SYCL kernels compute from a block equals ggml's result on the host."""

from tq1gen.backends.sycl import SYCL, is_named_in
from tq1gen.resources import TEMPLATES
from tq1gen.verify import decoder
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject


def check(subject: Subject) -> Outcome:
    support = subject.sources() / SYCL.sources / "ternary/support.hpp"
    served = [format for format in subject.formats if is_named_in(support, format)]
    if not served:
        raise NotRun("this tree has SYCL kernels of its own, so the series has no decoder")
    return decoder.check(subject, TEMPLATES / "sycl/host-check.cpp", served)
