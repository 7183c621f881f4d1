when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: single-launch decode for {{ type_names }}

  Up to eight tokens are quantized and multiplied in one kernel, which
  starts to fetch its weights before the previous kernel has ended.
kernels:
  - {name: ternary_decode, runs_in: generation}
  - {name: ternary_transform, runs_in: generation, models: [hybrid]}
files:
  - {path: ggml/src/ggml-cuda/ternary/decode/layout.cuh, template: cuda/decode/layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/instance.cuh, template: cuda/decode/instance.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/scheduler.cuh, template: cuda/decode/scheduler.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/producer.cuh, template: cuda/decode/producer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/quantize.cuh, template: cuda/decode/quantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/activations.cuh, template: cuda/decode/activations.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/multiply.cuh, template: cuda/decode/multiply.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/consumer.cuh, template: cuda/decode/consumer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/epilogue.cuh, template: cuda/decode/epilogue.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/kernel.cuh, template: cuda/decode/kernel.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/transform.cuh, template: cuda/decode/transform.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/heuristics.cuh, template: cuda/decode/heuristics.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/launch.cuh, template: cuda/decode/launch.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode/launch.cu, template: cuda/decode/launch.cu}
