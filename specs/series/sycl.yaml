# The SYCL series; docs/sycl.md describes it.
name: sycl
requires:
  - file: ggml/src/ggml-sycl/mmvq.cpp
    contains: bool ggml_sycl_mul_mat_vec_q_id(
    otherwise: This llama.cpp is too old, since its SYCL backend has no mat-vec for experts. Update it to August 2026 or later.
patches:  # in specs/patches/
  - refuse-rotated
  - register-types
  - sycl-kernels
  - sycl-fp16
  - sycl-series-id
  - op-cases
