# The CUDA series. Paths, messages, sites and texts are Jinja; docs/specs.md lists the keys.
name: cuda
requires:
  - file: ggml/src/ggml-cuda/mmq.cuh
    contains: '#include "mmq-config-'
    otherwise: This llama.cpp is too old, since it has no MMQ config tables. Update it to August 2026 or later.
  - file: ggml/src/ggml-common.h
    each: format
    contains: "} block_{{ format.name }};"
    otherwise: This tree does not define the type {{ format.name | upper }}, and tq1gen adds kernels only for types that it does.
patches:  # in specs/patches/
  - cuda-dequantize
  - cuda-mmvq
  - cuda-mmq
  - op-cases
  - cuda-decode
  - cuda-prefill
  - cuda-fusion
