when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/fusion/engine.cuh
message: |
  CUDA: fuse the nodes around products of {{ type_names }}

  Products that share an input run as one launch, with the norm before them
  and the scale, bias, residual or GLU after them. Launches, not bytes, limit
  how fast such small weights generate, and a prompt's input is quantized once.
kernels:  # the output matrix of the test model is not ternary, so its norm remains
  - {name: rms_norm_f32, at_most: 1, runs_in: generation, models: [dense]}
  - {name: unary_gated_op_kernel, at_most: 0, runs_in: generation, models: [dense]}
files:
  - {path: ggml/src/ggml-cuda/ternary/product/input-pattern.cuh, template: cuda/product/input-pattern.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/pattern.cuh, template: cuda/product/pattern.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusions/products.cu, template: cuda/fusions/products.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusions/shared-expert.cu, template: cuda/fusions/shared-expert.cu}
