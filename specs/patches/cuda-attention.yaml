when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/attention/heads.cuh
message: |
  CUDA: fuse one token's attention between products of {{ type_names }}

  Beside such small weights, the five launches from Q, K and V to attention's
  result are a quarter of a token's time. One kernel does the norms, RoPE, the
  cache writes and attention. A cluster or a second kernel merges the splits
  of the cache.
kernels:
  - {name: [ternary_attend, ternary_attend_in_cluster], runs_in: generation, models: [dense, moe]}
files:
  - {path: ggml/src/ggml-cuda/ternary/attention/softmax.cuh, template: cuda/attention/softmax.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/cta.cuh, template: cuda/attention/cta.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/kernel.cuh, template: cuda/attention/kernel.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusions/attention.cu, template: cuda/fusions/attention.cu}
