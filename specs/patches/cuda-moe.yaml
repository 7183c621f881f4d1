when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/fusion/engine.cuh
message: |
  CUDA: fuse the router and the sum of {{ type_names }} experts

  The norm, the router's product, top-k, the weighted sum and the residual
  take three short launches, which overlap with the products around them.
kernels:
  - {name: ternary_router, runs_in: generation, models: [moe]}
  - {name: ternary_top_k, runs_in: generation, models: [moe]}
  - {name: ternary_sum_experts, runs_in: generation, models: [moe]}
files:
  - {path: ggml/src/ggml-cuda/ternary/moe/router.cuh, template: cuda/moe/router.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusions/router.cu, template: cuda/fusions/router.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusions/expert-sum.cu, template: cuda/fusions/expert-sum.cu}
