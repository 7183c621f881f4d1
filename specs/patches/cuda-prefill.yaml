when: archs | selectattr("prefill") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: tensor-core prefill for {{ type_names }}

  Digits are decoded straight into the MMA's registers, so weights are never
  converted. Hopper uses wgmma and other GPUs mma.sync. Only this one file is
  compiled for sm_90a, and only when the build covers Hopper.
kernels:
  - {name: ternary_quantize, runs_in: prompts}
  - {name: ternary_prefill, runs_in: prompts}
  - {name: ternary_route, runs_in: prompts, models: [moe]}
files:
  - {path: ggml/src/ggml-cuda/ternary/ptx/wgmma.cuh, template: cuda/ptx/wgmma.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/ptx/cache-hint.cuh, template: cuda/ptx/cache-hint.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/integer-mma.cuh, template: cuda/ptx/integer-mma.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/consumer.cuh, template: cuda/prefill/consumer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/digits.cuh, template: cuda/prefill/digits.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/epilogue.cuh, template: cuda/prefill/epilogue.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/heuristics.cuh, template: cuda/prefill/heuristics.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/kernel.cuh, template: cuda/prefill/kernel.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/launch.cu, template: cuda/prefill/launch.cu}
  - {path: ggml/src/ggml-cuda/ternary/prefill/launch.cuh, template: cuda/prefill/launch.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/layout.cuh, template: cuda/prefill/layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/mixing.cuh, template: cuda/prefill/mixing.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/multiply.cuh, template: cuda/prefill/multiply.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/operand.cuh, template: cuda/prefill/operand.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/prefill.cmake, template: cuda/prefill/prefill.cmake}
  - {path: ggml/src/ggml-cuda/ternary/prefill/producer.cuh, template: cuda/prefill/producer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/quantize.cuh, template: cuda/prefill/quantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/rounding.cuh, template: cuda/prefill/rounding.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/routing.cuh, template: cuda/prefill/routing.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/scaling.cuh, template: cuda/prefill/scaling.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/scheduler.cuh, template: cuda/prefill/scheduler.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill/step.cuh, template: cuda/prefill/step.cuh}
