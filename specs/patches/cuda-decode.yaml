when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: single-launch decode for {{ type_names }}

  Up to eight tokens are quantized and multiplied in one kernel, which
  starts to fetch its weights before the previous kernel has ended.
kernels:
  - {name: ternary_decode, runs_in: generation}
files:
  - {path: ggml/src/ggml-cuda/ternary/decode/epilogue.cuh, template: cuda/decode/epilogue.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/kernel.cuh, template: cuda/decode/kernel.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/launch.cu, template: cuda/decode/launch.cu}
  - {path: ggml/src/ggml-cuda/ternary/decode/launch.cuh, template: cuda/decode/launch.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/layout.cuh, template: cuda/decode/layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/multiply.cuh, template: cuda/decode/multiply.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/producer.cuh, template: cuda/decode/producer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/quantize.cuh, template: cuda/decode/quantize.cuh}
