when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/attention/heads.cuh
message: |
  CUDA: fuse attention for generation between products of {{ type_names }}

  Beside such small weights, the launches from Q, K and V to attention's
  result are a quarter of a token's time, and a long cache is most of it. One
  kernel does the norms, RoPE, the cache writes and attention on tensor cores,
  and reads a quantized cache as it is. A cluster or a second kernel merges the
  splits of the cache.
kernels:
  - {name: [ternary_attend, ternary_attend_in_cluster], runs_in: generation, models: [dense, moe, hybrid]}
files:
  - {path: ggml/src/ggml-cuda/ternary/ptx/copy-or-zero.cuh, template: cuda/ptx/copy-or-zero.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/attention.cuh, template: cuda/attention/attention.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/layout.cuh, template: cuda/attention/layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/dequantize.cuh, template: cuda/attention/dequantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/tiles.cuh, template: cuda/attention/tiles.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/softmax.cuh, template: cuda/attention/softmax.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/cta.cuh, template: cuda/attention/cta.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/kernel.cuh, template: cuda/attention/kernel.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/heuristics.cuh, template: cuda/attention/heuristics.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/limit.cuh, template: cuda/attention/limit.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/attention/launch.cu, template: cuda/attention/launch.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusions/attention.cu, template: cuda/fusions/attention.cu}
