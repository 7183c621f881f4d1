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
  - {path: ggml/src/ggml-cuda/ternary/wgmma.cuh, template: cuda/wgmma.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/prefill-operand.cuh, template: cuda/prefill-operand.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-quantize.cuh, template: cuda/prefill-quantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/routing.cuh, template: cuda/routing.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-layout.cuh, template: cuda/prefill-layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-load.cuh, template: cuda/prefill-load.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-step.cuh, template: cuda/prefill-step.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-store.cuh, template: cuda/prefill-store.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-multiply.cuh, template: cuda/prefill-multiply.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill-plan.cuh, template: cuda/prefill-plan.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill.cuh, template: cuda/prefill.cuh}
  - {path: ggml/src/ggml-cuda/ternary/prefill.cu, template: cuda/prefill.cu}
edits:
  - file: ggml/src/ggml-cuda/ternary/ternary.cmake
    site: {kind: cmake, after: "target_sources(ggml-cuda PRIVATE ${GGML_SOURCES_TERNARY})"}
    text: |

      # wgmma needs sm_90a, whose code no later chip runs. One file gets it on top of the list, and the driver prefers it to sm_90.
      if (CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90|all)")
          set_property(SOURCE "${CMAKE_CURRENT_LIST_DIR}/prefill.cu" PROPERTY COMPILE_OPTIONS "--generate-code=arch=compute_90a,code=sm_90a")
      endif()
  - file: ggml/src/ggml-cuda/ternary/product.cuh
    site: {kind: declaration, after: bool ternary_launch_decode(}
    text: bool ternary_launch_prefill(ggml_backend_cuda_context & ctx, ternary_product product);
  - file: ggml/src/ggml-cuda/ternary/mul-mat.cu
    site: {kind: expression, function: ternary_launch, after: "ternary_launch_decode(ctx, p)"}
    text: " || ternary_launch_prefill(ctx, p)"
  - file: ggml/src/ggml-cuda/mmq.cu
    site: {kind: statement, function: ggml_cuda_mul_mat_q, before: GGML_TENSOR_BINARY_OP_LOCALS, uses: [ctx, ids]}
    text: |+
      if (ggml_cuda_ternary_mul_mat(ctx, src0, src1, ids, dst{{ ", fusion" if tree_has("ggml/src/ggml-cuda/mmq.cu", "ggml_cuda_mm_fusion_args_host") }})) {
          return;
      }

  - file: ggml/src/ggml-cuda/mmq.cu
    site: {kind: include, after: mmid.cuh}
    text: '#include "ternary/mul-mat.cuh"'
