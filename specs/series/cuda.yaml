# The CUDA series. Paths, messages, sites and texts are Jinja; docs/specs.md lists the keys.
name: cuda
requires:
  - file: ggml/src/ggml-cuda/mmq.cuh
    contains: '#include "mmq-config-'
    otherwise: This llama.cpp is too old, since it has no MMQ config tables. Update it to August 2026 or later.
patches:  # in specs/patches/
  - refuse-rotated
  - register-types
  - bitnet-b158
  - cuda-dequantize
  - cuda-series-id
  - cuda-mmvq
  - cuda-mmq
  - cuda-mmq-families
  - op-cases
  - cuda-product
  - cuda-decode
  - cuda-prefill
  - cuda-dispatch
  - cuda-fusion
  - cuda-products
  - cuda-moe
  - cuda-logits
  - cuda-heads
  - cuda-attention
  - cuda-delta-net
  - cuda-embedding
  - sampler-shortlist
  - server-step-wait
