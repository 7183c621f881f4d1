when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: single-launch decode for {{ type_names }}

  Up to eight tokens are quantized and multiplied in one kernel, which
  starts to fetch its weights before the previous kernel has ended.
  GGML_CUDA_TERNARY_PORTABLE=1 switches back to MMVQ.
kernels:
  - {name: ternary_decode, runs_in: generation}
files:
  - {path: ggml/src/ggml-cuda/ternary/arch.cuh, template: cuda/arch.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary-arch.cu, template: cuda/arch.cu, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/ternary.cmake, template: cuda/ternary.cmake}
  - {path: ggml/src/ggml-cuda/ternary/tiles.cuh, template: cuda/tiles.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/pipeline.cuh, template: cuda/pipeline.cuh}
  - {path: ggml/src/ggml-cuda/ternary/activations.cuh, template: cuda/activations.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product.cuh, template: cuda/product.cuh}
  - {path: ggml/src/ggml-cuda/ternary/describe.cuh, template: cuda/describe.cuh}
  - {path: ggml/src/ggml-cuda/ternary/describe.cu, template: cuda/describe.cu.j2}
  - {path: ggml/src/ggml-cuda/ternary/decode-layout.cuh, template: cuda/decode-layout.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode-quantize.cuh, template: cuda/decode-quantize.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode-multiply.cuh, template: cuda/decode-multiply.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode-load.cuh, template: cuda/decode-load.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode-finish.cuh, template: cuda/decode-finish.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode.cuh, template: cuda/decode.cuh}
  - {path: ggml/src/ggml-cuda/ternary/decode.cu, template: cuda/decode.cu}
  - {path: ggml/src/ggml-cuda/ternary/mul-mat.cuh, template: cuda/mul-mat.cuh}
  - {path: ggml/src/ggml-cuda/ternary/mul-mat.cu, template: cuda/mul-mat.cu.j2}
edits:
  - file: ggml/src/ggml-cuda/CMakeLists.txt
    site: {kind: cmake, after: ggml_add_backend_library(ggml-cuda}
    text: |

      include(ternary/ternary.cmake)
  - file: docs/build.md
    when: tree_has("docs/build.md", "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE")
    site: {kind: heading, before: "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE"}
    text: |+
      #### GGML_CUDA_TERNARY_PORTABLE

      On some GPUs, {{ type_names }} matrices have kernels of their own. `GGML_CUDA_TERNARY_PORTABLE=1` sends them to MMVQ and MMQ instead.

  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: statement, function: ggml_cuda_mul_mat_vec_q, before: GGML_TENSOR_BINARY_OP_LOCALS, uses: [ctx, ids, fusion]}
    text: |+
      if (ggml_cuda_ternary_mul_mat(ctx, src0, src1, ids, dst, fusion)) {
          return;
      }

  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: include, after: quantize.cuh}
    text: '#include "ternary/mul-mat.cuh"'
