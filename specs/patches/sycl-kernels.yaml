formats: not tree_has("ggml/src/ggml-sycl/convert.cpp", "case " ~ format.ggml_type ~ ":")
notes:
  - each: format
    when: tree_has("ggml/src/ggml-sycl/convert.cpp", "case " ~ format.ggml_type ~ ":")
    text: this tree has SYCL kernels for {{ format.name | upper }}, so the series adds only the FP16 route for it
message: |
  SYCL: dequantize, get_rows and mat-vec for {{ type_names }}

  The decoders are plain C++ and stay in the CUDA backend's folder, so a
  tree has one copy of them. The mat-vec kernel decodes a block once for
  all tokens, and also serves the experts of a single token.
files:
  - {path: ggml/src/ggml-cuda/ternary/formats/packing.cuh, template: formats/packing.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/formats/formats.cuh, template: formats/formats.cuh.j2, shared: true}
  - {path: ggml/src/ggml-sycl/ternary/blocks.hpp, template: sycl/blocks.hpp}
  - {path: ggml/src/ggml-sycl/ternary/support.hpp, template: sycl/support.hpp.j2}
  - {path: ggml/src/ggml-sycl/ternary/mat-vec.hpp, template: sycl/mat-vec.hpp}
  - {path: ggml/src/ggml-sycl/ternary/mat-vec.cpp, template: sycl/mat-vec.cpp}
edits:
  - file: ggml/src/ggml-sycl/CMakeLists.txt
    site: {kind: cmake, after: "target_sources(ggml-sycl PRIVATE ${GGML_HEADERS_SYCL}"}
    text: target_sources(ggml-sycl PRIVATE ternary/mat-vec.cpp)
  - file: [ggml/src/ggml-sycl/convert.cpp, ggml/src/ggml-sycl/getrows.cpp]
    site: {kind: include, after: dequantize.hpp}
    text: '#include "ternary/blocks.hpp"'
  - file: ggml/src/ggml-sycl/convert.cpp
    each: format
    when: tree_has("ggml/src/ggml-sycl/convert.cpp", "ggml_get_dequant_sycl(")
    site: {kind: case, function: ggml_get_dequant_sycl, after: GGML_TYPE_Q2_0}
    text: &converter |
      case {{ format.ggml_type }}:
          return dequantize_block_sycl<{{ format.weights }}, 1, dequantize_ternary<{{ format.ggml_type }}>>;
  - file: ggml/src/ggml-sycl/convert.cpp
    each: format
    when: not tree_has("ggml/src/ggml-sycl/convert.cpp", "ggml_get_dequant_sycl(")
    site: {kind: case, function: [ggml_get_to_fp16_sycl, ggml_get_to_fp32_sycl], after: GGML_TYPE_Q2_0}
    text: *converter
  - file: ggml/src/ggml-sycl/getrows.cpp
    each: format
    site: {kind: case, function: ggml_sycl_op_get_rows, after: GGML_TYPE_Q1_0}
    text: |
      case {{ format.ggml_type }}:
          get_rows_sycl<{{ format.weights }}, 1, dequantize_ternary<{{ format.ggml_type }}>>(ctx, dst->src[0], dst->src[1], dst,
              dst->src[0]->data, src1_i32, (float *) dst->data, ctx.stream());
          break;
  - file: ggml/src/ggml-sycl/mmvq.cpp
    site: {kind: include, after: quants.hpp}
    text: |
      #include "ternary/mat-vec.hpp"
      #include "ternary/support.hpp"
  - file: ggml/src/ggml-sycl/mmvq.cpp
    site: {kind: statement, function: ggml_sycl_op_mul_mat_vec_q, at: start}
    text: |+
      if (ggml_sycl_ternary_serves(src0->type)) {
          // Only the main device holds whole rows of dst.
          const int64_t dst_rows = get_current_device_id() == ctx.device ? dst->ne[0] : row_high - row_low;
          ggml_sycl_ternary_mat_vec(src0->type, { src0_dd_i, src1_ddq_i, dst_dd_i, src0->ne[0], row_high - row_low, src1_ncols,
              ggml_row_size(GGML_TYPE_Q8_1, src1_padded_col_size), dst_rows * sizeof(float) }, stream);
          return;
      }

  - file: ggml/src/ggml-sycl/mmvq.cpp
    site: {kind: statement, function: ggml_sycl_mul_mat_vec_q_id, at: start}
    text: |
      if (ggml_sycl_ternary_serves(src0_type)) {
          ggml_sycl_ternary_mat_vec(src0_type, { vx_base, vy, dst_base, ncols, nrows, n_experts_used,
              src1_row_stride, dst_row_stride, ids_dev, expert_weight_stride }, stream);
          return true;
      }
  - file: ggml/src/ggml-sycl/mmvq.cpp
    each: format
    when: tree_has("ggml/src/ggml-sycl/mmvq.cpp", "bool ggml_sycl_mul_mat_vec_q_id_supports_type(")
    site: {kind: label, function: ggml_sycl_mul_mat_vec_q_id_supports_type, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    site: {kind: include, after: ggml-sycl/sycl_hw.hpp}
    text: '#include "ggml-sycl/ternary/support.hpp"'
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    when: formats | rejectattr("fits_mmq") | list
    # No kernel of these formats reads the padding, and ggml_row_size asserts that it is a whole number of blocks.
    site:
      kind: expression
      function:
        - ggml_backend_sycl_buffer_type_get_alloc_size
        - ggml_backend_sycl_split_buffer_init_tensor
        - ggml_backend_sycl_split_buffer_set_tensor
        - ggml_backend_sycl_split_buffer_get_tensor
        - ggml_backend_sycl_split_buffer_type_get_alloc_size
      after: ne0 % MATRIX_ROW_PADDING != 0
    text: " && MATRIX_ROW_PADDING % ggml_blck_size(tensor->type) == 0"
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    each: format
    site: {kind: label, function: get_row_rounding, after: GGML_TYPE_Q1_0}
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    site: {kind: statement, function: do_ggml_backend_sycl_device_supports_op, at: start}
    text: |+
      if (ggml_sycl_ternary_is_involved(op)) {
          return ggml_sycl_ternary_supports_op(op);
      }

  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    when: patched_has("ggml/src/ggml-backend-ternary.h")
    site: {kind: statement, function: ggml_backend_sycl_reg_get_proc_address, at: start}
    template: register/opt-in.j2
