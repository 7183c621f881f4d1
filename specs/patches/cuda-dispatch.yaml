when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: run products of {{ type_names }} on the tensor-core kernels

  MMVQ and MMQ offer them each product first, and keep what they decline.
  GGML_CUDA_TERNARY_PORTABLE=1 makes them decline everything.
files:
  - {path: ggml/src/ggml-cuda/ternary/product/mul-mat.cuh, template: cuda/product/mul-mat.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/mul-mat.cu, template: cuda/product/mul-mat.cu.j2}
edits:
  - file: docs/build.md
    when: tree_has("docs/build.md", "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE")
    site: {kind: heading, before: "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE"}
    text: |+
      #### GGML_CUDA_TERNARY_PORTABLE

      On some GPUs, {{ type_names }} matrices have kernels of their own. `GGML_CUDA_TERNARY_PORTABLE=1` sends them to MMVQ and MMQ instead.

  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: statement, function: ggml_cuda_mul_mat_vec_q, before: GGML_TENSOR_BINARY_OP_LOCALS, uses: [ctx, ids, fusion]}
    text: |+
      if (ggml_ternary::mul_mat(ctx, src0, src1, ids, dst, fusion)) {
          return;
      }

  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: include, after: quantize.cuh}
    text: '#include "ternary/product/mul-mat.cuh"'
  - file: ggml/src/ggml-cuda/mmq.cu
    site: {kind: statement, function: ggml_cuda_mul_mat_q, before: GGML_TENSOR_BINARY_OP_LOCALS, uses: [ctx, ids]}
    text: |+
      if (ggml_ternary::mul_mat(ctx, src0, src1, ids, dst{{ ", fusion" if tree_has("ggml/src/ggml-cuda/mmq.cu", "ggml_cuda_mm_fusion_args_host") }})) {
          return;
      }

  - file: ggml/src/ggml-cuda/mmq.cu
    site: {kind: include, after: mmid.cuh}
    text: '#include "ternary/product/mul-mat.cuh"'
