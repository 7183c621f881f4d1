when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
needs: ggml/src/ggml-cuda/ternary/fusion/engine.cuh
message: |
  CUDA: fuse the gated delta net layers of {{ type_names }} models

  The caches' gathers and stores, the convolution, the norms of q and k, the
  gates and the delta rule take one launch for a token, and two for several
  sequences. Prompts go in chunks on the tensor cores. States are updated
  where they lie in the cache.
kernels:
  - {name: ternary_delta_step, runs_in: generation, models: [hybrid]}
  - {name: ternary_delta_scan, runs_in: prompts, models: [hybrid]}
files:
  - {path: ggml/src/ggml-cuda/ternary/ptx/barrier.cuh, template: cuda/ptx/barrier.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/mma-tf32.cuh, template: cuda/ptx/mma-tf32.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusions/delta-net.cu, template: cuda/fusions/delta-net.cu}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/cache-pattern.cuh, template: cuda/delta-net/cache-pattern.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/chunk.cuh, template: cuda/delta-net/chunk.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/convolution.cuh, template: cuda/delta-net/convolution.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/fragment.cuh, template: cuda/delta-net/fragment.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/gate-pattern.cuh, template: cuda/delta-net/gate-pattern.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/gates.cuh, template: cuda/delta-net/gates.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/heuristics.cuh, template: cuda/delta-net/heuristics.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/launch.cu, template: cuda/delta-net/launch.cu}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/launch.cuh, template: cuda/delta-net/launch.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/layer.cuh, template: cuda/delta-net/layer.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/prepare.cuh, template: cuda/delta-net/prepare.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/scan.cuh, template: cuda/delta-net/scan.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/step-gates.cuh, template: cuda/delta-net/step-gates.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/step-layout.cuh, template: cuda/delta-net/step-layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/delta-net/step.cuh, template: cuda/delta-net/step.cuh}
