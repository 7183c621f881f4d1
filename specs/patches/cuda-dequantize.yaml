# A type that the tree already runs, such as Q2_0, keeps the tree's own portable kernels.
formats: >-
  tree_has("ggml/src/ggml-cuda/mmvq.cu", "ggml_ternary::vec_dot_q8_1<" ~ format.ggml_type)
  or not tree_has("ggml/src/ggml-cuda/mmvq.cu", "case " ~ format.ggml_type)
message: |
  CUDA: dequantize and get_rows for {{ type_names }}

  The decoder holds the block geometry for every later kernel, and also
  compiles as host code. Only GET_ROWS is claimed here, since the
  dispatcher sends matrix products of quantized types to MMVQ.
files:
  - {path: ggml/src/ggml-cuda/ternary/formats/packing.cuh, template: formats/packing.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/formats/formats.cuh, template: formats/formats.cuh.j2, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/portable/types.cuh, template: cuda/portable/types.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/portable/dequantize.cuh, template: cuda/portable/dequantize.cuh}
edits:
  - file: ggml/src/ggml-cuda/common.cuh
    each: format
    site: {kind: declaration, after: "struct ggml_cuda_type_traits<GGML_TYPE_Q2_0>"}
    text: |

      template<>
      struct ggml_cuda_type_traits<{{ format.ggml_type }}> {
          static constexpr int qk = {{ format.weights }};
          static constexpr int qr = 1;
          static constexpr int qi = qk / 4;
          static constexpr int bs = sizeof(block_{{ format.name }});
      };
  - file: [ggml/src/ggml-cuda/convert.cu, ggml/src/ggml-cuda/getrows.cu]
    site: {kind: include, after: dequantize.cuh}
    text: '#include "ternary/portable/dequantize.cuh"'
  - file: ggml/src/ggml-cuda/convert.cu
    each: format
    site: {kind: case, function: [ggml_get_to_bf16_cuda, ggml_get_to_fp16_cuda, ggml_get_to_fp32_cuda], after: GGML_TYPE_Q2_0}
    text: |
      case {{ format.ggml_type }}:
          return dequantize_block_cont_cuda<{{ format.weights }}, 1, ggml_ternary::dequantize_pair<{{ format.ggml_type }}>>;
  - file: ggml/src/ggml-cuda/convert.cu
    each: format
    site: {kind: case, function: [ggml_get_to_bf16_nc_cuda, ggml_get_to_fp16_nc_cuda, ggml_get_to_fp32_nc_cuda], after: GGML_TYPE_Q2_0}
    text: |
      case {{ format.ggml_type }}:
          return dequantize_block_cuda<{{ format.weights }}, 1, ggml_ternary::dequantize_pair<{{ format.ggml_type }}>>;
  - file: ggml/src/ggml-cuda/getrows.cu
    each: format
    site: {kind: case, function: ggml_cuda_get_rows_switch_src0_type, after: GGML_TYPE_Q2_0}
    text: |
      case {{ format.ggml_type }}:
          get_rows_cuda_q<{{ format.weights }}, 1, ggml_ternary::dequantize_pair<{{ format.ggml_type }}>>(src0_d, src1_d, dst_d,
              ne00, nb01, nb02, nb03, ne10, ne11, ne12, nb10, nb11, nb12, nb1, nb2, nb3, stream);
          break;
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    each: format
    site: {kind: label, function: ggml_backend_cuda_device_supports_op, within: GGML_OP_GET_ROWS, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    when: patched_has("ggml/src/ggml-backend-ternary.h")
    site: {kind: statement, function: ggml_backend_cuda_reg_get_proc_address, at: start}
    template: register/opt-in.j2
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    when: formats | rejectattr("fits_mmq") | list
    # Only MMQ reads the padding, and ggml_row_size asserts that it is a whole number of blocks.
    site: {kind: expression, function: ggml_backend_cuda_buffer_type_get_alloc_size, after: "ne0 % MATRIX_ROW_PADDING != 0"}
    text: " && MATRIX_ROW_PADDING % ggml_blck_size(tensor->type) == 0"
