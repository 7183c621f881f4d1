when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/fusion/engine.cuh
message: |
  CUDA: one launch for the heads of {{ type_names }} attention

  The norms, RoPE, Hadamard transforms and cache writes between the products
  of Q, K and V and attention run as one kernel.
kernels:
  - {name: ternary_transform_heads, runs_in: prompts, models: [dense, moe, hybrid]}
files:
  - {path: ggml/src/ggml-cuda/ternary/attention/heads.cuh, template: cuda/attention/heads.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/norm-rope.cuh, template: cuda/attention/norm-rope.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/quantize.cuh, template: cuda/attention/quantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention/heads.cu, template: cuda/attention/heads.cu}
  - {path: ggml/src/ggml-cuda/ternary/attention/heads-pattern.cuh, template: cuda/attention/heads-pattern.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/fusions/heads.cu, template: cuda/fusions/heads.cu}
