formats: patched_has("ggml/src/ggml-cuda/ternary/portable/types.cuh", format.ggml_type)
message: |
  CUDA: MMVQ for {{ type_names }}

  Four lanes share a block and each decodes every digit of the bytes that
  it loads. The usual split into 32-weight chunks would load a base-3 byte
  once for each of its five digits.
notes:
  - each: format
    when: format.tensor_core_obstacle
    text: "{{ format.name }} gets only the portable path: {{ format.tensor_core_obstacle }}"
  - each: format
    when: not format.fits_mmq
    text: "{{ format.name }} is converted for cuBLAS in large batches: MMQ takes only blocks that divide 256 weights"
kernels:
  - {name: mul_mat_vec_q, runs_in: generation, path: portable}
files:
  - {path: ggml/src/ggml-cuda/ternary/portable/vec-dot.cuh, template: cuda/portable/vec-dot.cuh}
  - {path: ggml/src/ggml-cuda/ternary/portable/short-experts.cuh, template: cuda/portable/short-experts.cuh.j2}
edits:
  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: include, after: quantize.cuh}
    text: '#include "ternary/portable/short-experts.cuh"'
  - file: ggml/src/ggml-cuda/mmvq.cu
    each: format
    site: {kind: case, function: get_vec_dot_q_cuda, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:   return ggml_ternary::vec_dot_q8_1<{{ format.ggml_type }}>;"
  - file: ggml/src/ggml-cuda/mmvq.cu
    each: format
    site: {kind: case, function: get_vdr_mmvq, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:   return ggml_ternary::vec_dot_ratio<{{ format.ggml_type }}>;"
  - file: ggml/src/ggml-cuda/mmvq.cu
    each: format
    site: {kind: case, function: mul_mat_vec_q_switch_type, after: GGML_TYPE_Q2_0}
    # The argument list is upstream's to change, so it comes from the neighbour.
    text: "{{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) }}"
  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: statement, function: calc_nwarps, at: start}
    text: |
      // One warp already covers eight blocks of 256 weights, and more pay only for a small matrix.
      if (ggml_ternary::has_portable_kernels(type)) {
          return {{ "small_k ? 2 : 1" if tree_has("ggml/src/ggml-cuda/mmvq.cu", "mmvq_parameter_table_id table_id, bool small_k") else 1 }};
      }
  - file: ggml/src/ggml-cuda/mmvq.cu
    when: tree_has("ggml/src/ggml-cuda/mmvq.cu", "calc_rows_per_block(ggml_type type")
    site: {kind: statement, function: calc_rows_per_block, at: start}
    text: |
      {% for format in formats if not plan(format).is_orderly %}
      if (type == {{ format.ggml_type }}) {
          return 1; // the registers hold the loads of one block only
      }
      {% endfor %}
      if (ggml_ternary::has_portable_kernels(type)) {
          return small_k ? ggml_ternary::MMVQ_SMALL_K_ROWS : ggml_ternary::MMVQ_ROWS;
      }
  - file: ggml/src/ggml-cuda/mmvq.cu
    when: tree_has("ggml/src/ggml-cuda/mmvq.cu", "calc_rows_per_block(ggml_type type")
    optional: true
    site:
      kind: statement
      function: mul_mat_vec_q_switch_ncols_dst
      before: return use
      uses: [nrows_x, nchannels_dst, nsamples_dst, blocks_per_row_x, blocks_per_iter_1warp, fusion]
    text: |+
      if (ggml_ternary::has_portable_kernels(type)) {
          const int64_t rows = int64_t(nrows_x)*nchannels_dst*nsamples_dst;
          use = ggml_ternary::mmvq_has_few_rows(rows, blocks_per_row_x, blocks_per_iter_1warp, fusion.gate != nullptr);
      }

  - file: ggml/src/ggml-cuda/mmvq.cu
    optional: true
    site:
      kind: statement
      function: mul_mat_vec_q_switch_ncols_dst
      before: if (has_ids && ncols_dst > 1)
      uses: [vx, vy, ids, fusion, dst, ncols_x, nrows_x, ncols_dst, nchannels_y, nchannels_dst, stride_row_x, stride_col_y,
             stride_col_dst, stride_channel_x, stride_channel_y, stride_channel_dst, ids_stride, stream]
    text: |+
      const ggml_ternary::experts_layout experts = {
          ncols_x/ggml_cuda_type_traits<type>::qk, nrows_x, nchannels_y, stride_row_x, stride_col_y, stride_col_dst,
          stride_channel_x, stride_channel_y, stride_channel_dst, ids_stride,
      };
      if (ggml_ternary::launch_short_experts<type>(vx, vy, ids, fusion, dst, ncols_dst, nchannels_dst, experts, stream)) {
          return;
      }

  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: expression, function: mul_mat_vec_q, around: i*stride_row_x, uses: [row0, stride_col_dst]}
    text: "ggml_ternary::offset_in_bounds<type>({{ neighbour }}, row0 + i, stride_col_dst)"
  - file: ggml/src/ggml-cuda/mmvq.cu
    site: {kind: expression, function: mul_mat_vec_q_moe, around: i*stride_row_x, uses: [row0, nrows_x]}
    text: "ggml_ternary::offset_in_bounds<type>({{ neighbour }}, row0 + i, nrows_x)"
  - file: ggml/src/ggml-cuda/mmvq.cu
    when: tree_has("ggml/src/ggml-cuda/mmvq.cu", "calc_rows_per_block(ggml_type type")
    site:
      kind: statement
      function: mul_mat_vec_q_switch_ncols_dst
      before: switch (ncols_dst)
      uses:
        - has_ids
        - >-
          mul_mat_vec_q_moe_launch<type>(vx, vy, ids, fusion, dst, ncols_x, nchannels_y_fd, nrows_x, stride_row_x, stride_col_y,
          stride_col_dst, stride_channel_x, stride_channel_y, stride_channel_dst, ncols_dst, ids_stride, warp_size, nchannels_dst, stream)
    text: |+
      // With ids, mul_mat_vec_q would write rows beyond the last into the next expert's result.
      if (has_ids && ggml_ternary::is_ternary(type) && nrows_x % ggml_ternary::MMVQ_ROWS != 0) {
          mul_mat_vec_q_moe_launch<type>(
              vx, vy, ids, fusion, dst, ncols_x, nchannels_y_fd, nrows_x,
              stride_row_x, stride_col_y, stride_col_dst,
              stride_channel_x, stride_channel_y, stride_channel_dst,
              ncols_dst, ids_stride, warp_size, nchannels_dst, stream);
          return;
      }

  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: include, after: ggml-cuda/mmvq.cuh}
    text: '#include "ggml-cuda/ternary/portable/types.cuh"'
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: statement, function: ggml_cuda_mul_mat_cublas, before: '"GGML_CUDA_CUBLAS_COMPUTE_TYPE"', inside: true, uses: [compute_type, src0]}
    text: |+
      // An activation beyond 65504 has no FP16 copy.
      if (ggml_ternary::has_portable_kernels(src0->type) && compute_type == GGML_TYPE_F16) {
          compute_type = GGML_TYPE_F32;
      }

  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    each: format
    site: {kind: label, function: ggml_backend_cuda_device_supports_op, within: GGML_OP_MUL_MAT_ID, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:"
