"""The model rung, within what a CPU device can run."""

from tq1gen.verify import model
from tq1gen.verify.outcome import Outcome
from tq1gen.verify.subject import Subject

# With an F16 cache and no flash attention, a oneDNN build that falls back to oneMKL gets attention wrong, for every
# type: ggml_sycl_mul_mat_batched_sycl converts the queries with their strides and then reads them as contiguous.
_F32_CACHE = ("-ctk", "f32", "-ctv", "f32")


def check(subject: Subject) -> Outcome:
    """Perplexity proves the FP16 route, and the generated text mat-vec. Smaller batches would take hours."""
    return model.check(subject, batches=[model.CONTEXT], options=_F32_CACHE)
