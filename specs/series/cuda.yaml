# The CUDA series. Paths, messages, sites and texts are Jinja; docs/specs.md lists the keys.
name: cuda
requires:
  - file: ggml/src/ggml-cuda/mmq.cuh
    contains: '#include "mmq-config-'
    otherwise: This llama.cpp is too old, since it has no MMQ config tables. Update it to August 2026 or later.
  - file: ggml/src/ggml-common.h
    each: format
    contains: "} block_{{ format.name }};"
    otherwise: This tree does not define the type {{ format.name | upper }}, and tq1gen adds kernels only for types that it does.
patches:
  - message: |
      CUDA: dequantize and get_rows for {{ type_names }}

      The decoder holds the block geometry for every later kernel, and also
      compiles as host code. Only GET_ROWS is claimed here, since the
      dispatcher sends matrix products of quantized types to MMVQ.
    files:
      - {path: ggml/src/ggml-cuda/ternary/packing.cuh, template: cuda/packing.cuh}
      - {path: ggml/src/ggml-cuda/ternary/formats.cuh, template: cuda/formats.cuh.j2}
      - {path: ggml/src/ggml-cuda/ternary/dequantize.cuh, template: cuda/dequantize.cuh}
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
        text: '#include "ternary/dequantize.cuh"'
      - file: ggml/src/ggml-cuda/convert.cu
        each: format
        site: {kind: case, function: [ggml_get_to_bf16_cuda, ggml_get_to_fp16_cuda, ggml_get_to_fp32_cuda], after: GGML_TYPE_Q2_0}
        text: |
          case {{ format.ggml_type }}:
              return dequantize_block_cont_cuda<{{ format.weights }}, 1, dequantize_ternary<{{ format.ggml_type }}>>;
      - file: ggml/src/ggml-cuda/convert.cu
        each: format
        site: {kind: case, function: [ggml_get_to_bf16_nc_cuda, ggml_get_to_fp16_nc_cuda, ggml_get_to_fp32_nc_cuda], after: GGML_TYPE_Q2_0}
        text: |
          case {{ format.ggml_type }}:
              return dequantize_block_cuda<{{ format.weights }}, 1, dequantize_ternary<{{ format.ggml_type }}>>;
      - file: ggml/src/ggml-cuda/getrows.cu
        each: format
        site: {kind: case, function: ggml_cuda_get_rows_switch_src0_type, after: GGML_TYPE_Q2_0}
        text: |
          case {{ format.ggml_type }}:
              get_rows_cuda_q<{{ format.weights }}, 1, dequantize_ternary<{{ format.ggml_type }}>>(src0_d, src1_d, dst_d,
                  ne00, nb01, nb02, nb03, ne10, ne11, ne12, nb10, nb11, nb12, nb1, nb2, nb3, stream);
              break;
      - file: ggml/src/ggml-cuda/ggml-cuda.cu
        each: format
        site: {kind: label, function: ggml_backend_cuda_device_supports_op, within: GGML_OP_GET_ROWS, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:"

  - message: |
      CUDA: MMVQ for {{ type_names }}

      Four lanes share a block and each decodes every digit of the bytes that
      it loads. The usual split into 32-weight chunks would load a base-3 byte
      once for each of its five digits.
    files:
      - {path: ggml/src/ggml-cuda/ternary/vec-dot.cuh, template: cuda/vec-dot.cuh}
    edits:
      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: include, after: quantize.cuh}
        text: '#include "ternary/vec-dot.cuh"'
      - file: ggml/src/ggml-cuda/mmvq.cu
        each: format
        site: {kind: case, function: get_vec_dot_q_cuda, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:   return vec_dot_ternary_q8_1<{{ format.ggml_type }}>;"
      - file: ggml/src/ggml-cuda/mmvq.cu
        each: format
        site: {kind: case, function: get_vdr_mmvq, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:   return ternary_format<{{ format.ggml_type }}>::words;"
      - file: ggml/src/ggml-cuda/mmvq.cu
        each: format
        site: {kind: case, function: mul_mat_vec_q_switch_type, after: GGML_TYPE_Q2_0}
        # The argument list is upstream's to change, so it comes from the neighbour.
        text: "{{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) }}"
      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: statement, function: calc_nwarps, at: start}
        text: |
          // One warp already covers eight blocks of 256 weights, and more would idle.
          if (ggml_cuda_is_ternary(type)) {
              return 1;
          }
      - file: ggml/src/ggml-cuda/mmvq.cu
        when: tree_has("ggml/src/ggml-cuda/mmvq.cu", "calc_rows_per_block(ggml_type type")
        site: {kind: statement, function: calc_rows_per_block, at: start}
        text: |
          if (ggml_cuda_is_ternary(type)) {
              return TERNARY_MMVQ_ROWS;
          }
      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: expression, function: mul_mat_vec_q, after: kbx_offset + i*stride_row_x}
        text: "*ternary_has_row<type>(row0, i, stride_col_dst)"
      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: expression, function: mul_mat_vec_q_moe, after: kbx_offset + i*stride_row_x}
        text: "*ternary_has_row<type>(row0, i, nrows_x)"
      - file: ggml/src/ggml-cuda/mmvq.cu
        when: tree_has("ggml/src/ggml-cuda/mmvq.cu", "calc_rows_per_block(ggml_type type")
        site: {kind: statement, function: mul_mat_vec_q_switch_ncols_dst, before: "if (has_ids && ncols_dst > 1)"}
        text: |+
          // With ids, mul_mat_vec_q would write rows beyond the last into the next expert's result.
          if (has_ids && ggml_cuda_is_ternary(type) && nrows_x % TERNARY_MMVQ_ROWS != 0) {
              mul_mat_vec_q_moe_launch<type>(
                  vx, vy, ids, fusion, dst, ncols_x, nchannels_y_fd, nrows_x,
                  stride_row_x, stride_col_y, stride_col_dst,
                  stride_channel_x, stride_channel_y, stride_channel_dst,
                  ncols_dst, ids_stride, warp_size, nchannels_dst, stream);
              return;
          }

      - file: ggml/src/ggml-cuda/ggml-cuda.cu
        each: format
        site: {kind: label, function: ggml_backend_cuda_device_supports_op, within: GGML_OP_MUL_MAT_ID, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:"

  - message: |
      CUDA: MMQ for {{ type_names }}

      The loader expands blocks to Q8_0 tiles, so the dp4a and MMA dot products
      of Q8_0 serve unchanged.
    files:
      - {path: ggml/src/ggml-cuda/ternary/mmq-load-tiles.cuh, template: cuda/mmq-load-tiles.cuh.j2}
      - {path: "ggml/src/ggml-cuda/template-instances/mmq-instance-{{ format.name }}.cu", template: cuda/mmq-instance.cu.j2, each: format, keep_existing: true}
    edits:
      - file: ggml/src/ggml-cuda/mmq.cuh
        site: {kind: include, after: mmq-load-tiles.cuh}
        text: '#include "ternary/mmq-load-tiles.cuh"'
      - file: ggml/src/ggml-cuda/mmq.cuh
        each: format
        site: {kind: label, function: mmq_get_q8_1_ds_layout, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:"
      - file: ggml/src/ggml-cuda/mmq.cuh
        each: format
        site: {kind: case, function: mmq_get_dp4a_tile_x_sizes, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:   return MMQ_DP4A_TXS_Q8_0;"
      - file: ggml/src/ggml-cuda/mmq.cuh
        each: format
        site: {kind: case, function: ggml_cuda_mmq_get_util_funcs, after: GGML_TYPE_Q2_0, matches: 2}  # dp4a and MMA
        text: >-
          {{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) | replace('VDR_Q2_0', 'VDR_Q8_0')
          | replace('load_tiles_q2_0<', 'load_tiles_ternary<' ~ format.ggml_type ~ ', ') }}
      - file: ggml/src/ggml-cuda/mmq.cuh
        each: format
        site: {kind: declaration, after: "extern DECL_MMQ_CASE(GGML_TYPE_Q2_0)"}
        text: "extern DECL_MMQ_CASE({{ format.ggml_type }});"
      - file: ggml/src/ggml-cuda/mmq-config-*.cuh
        each: format
        site: {kind: mmq_rows, after: GGML_TYPE_Q2_0}
        template: cuda/mmq-rows.j2
      - file: ggml/src/ggml-cuda/mmq.cu
        each: format
        site: {kind: case, function: ggml_cuda_mul_mat_q_switch_type, after: GGML_TYPE_Q2_0}
        text: "{{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) }}"
      - file: ggml/src/ggml-cuda/mmq.cu
        each: format
        site: {kind: label, function: ggml_cuda_should_use_mmq, after: GGML_TYPE_Q2_0}
        text: "case {{ format.ggml_type }}:"
      - file: ggml/src/ggml-cuda/template-instances/generate_cu_files.py
        each: format
        site: {kind: element, list: TYPES_MMQ, after: '"GGML_TYPE_Q2_0"'}
        text: '"{{ format.ggml_type }}",'
      - file: ggml/src/ggml-cuda/CMakeLists.txt
        site: {kind: cmake, before: 'file(GLOB SRCS "template-instances/mmq*.cu")'}
        text: "# One instance for each quantized type, ternary ones included. A build folder sees new ones when this file changes."

  - message: |
      tests: op cases for {{ type_names }}

      The stock sweep is mostly one block a row, which hides every stride, and
      its random inputs hide weights that are out of order within a block.
    files:
      - {path: tests/test-backend-ops-ternary-inputs.h, template: tests/op-inputs.h}
      - {path: tests/test-backend-ops-ternary-graphs.h, template: tests/op-graphs.h}
      - {path: tests/test-backend-ops-ternary.h, template: tests/op-cases.h.j2}
    edits:
      - file: tests/test-backend-ops.cpp
        each: format
        site: {kind: element, list: [all_types, base_types], after: GGML_TYPE_Q2_0}
        text: "{{ format.ggml_type }},"
      - file: tests/test-backend-ops.cpp
        site: {kind: declaration, after: "static const ggml_type other_types[]"}
        text: |

          #include "test-backend-ops-ternary.h"
      - file: tests/test-backend-ops.cpp
        site: {kind: statement, function: make_test_cases_eval, before: "return test_cases"}
        text: |+
          add_ternary_test_cases(test_cases);

  - when: archs | selectattr("compute_capability") | list
    message: |
      CUDA: single-launch decode for {{ type_names }}

      Up to eight tokens are quantized and multiplied in one kernel, which
      starts to fetch its weights before the previous kernel has ended.
      GGML_CUDA_TERNARY_PORTABLE=1 switches back to MMVQ.
    files:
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
      - {path: ggml/src/ggml-cuda/ternary/decode-serve.cuh, template: cuda/decode-serve.cuh}
      - {path: ggml/src/ggml-cuda/ternary/decode.cuh, template: cuda/decode.cuh}
      - {path: ggml/src/ggml-cuda/ternary/decode.cu, template: cuda/decode.cu}
      - {path: ggml/src/ggml-cuda/ternary/mul-mat.cuh, template: cuda/mul-mat.cuh}
      - {path: ggml/src/ggml-cuda/ternary/mul-mat.cu, template: cuda/mul-mat.cu.j2}
    edits:
      - file: ggml/src/ggml-cuda/CMakeLists.txt
        site: {kind: cmake, before: "if (GGML_CUDA_GRAPHS)"}
        text: |+
          include(ternary/ternary.cmake)

      - file: docs/build.md
        when: tree_has("docs/build.md", "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE")
        site: {kind: heading, before: "#### GGML_CUDA_CUBLAS_COMPUTE_TYPE"}
        text: |+
          #### GGML_CUDA_TERNARY_PORTABLE

          On some GPUs, {{ type_names }} matrices have kernels of their own. `GGML_CUDA_TERNARY_PORTABLE=1` sends them to MMVQ and MMQ instead.

      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: include, after: quantize.cuh}
        text: '#include "ternary/mul-mat.cuh"'
      - file: ggml/src/ggml-cuda/mmvq.cu
        site: {kind: statement, function: ggml_cuda_mul_mat_vec_q, before: GGML_TENSOR_BINARY_OP_LOCALS}
        text: |+
          if (ggml_cuda_ternary_mul_mat(ctx, src0, src1, ids, dst, fusion)) {
              return;
          }

  - when: archs | selectattr("prefill") | list
    message: |
      CUDA: wgmma prefill for {{ type_names }}

      Digits are decoded straight into wgmma's registers, so weights are never
      converted. Only this one file is compiled for sm_90a, and only when the
      build covers Hopper.
    files:
      - {path: ggml/src/ggml-cuda/ternary/prefill-tiles.cuh, template: cuda/prefill-tiles.cuh.j2}
      - {path: ggml/src/ggml-cuda/ternary/wgmma.cuh, template: cuda/wgmma.cuh.j2}
      - {path: ggml/src/ggml-cuda/ternary/prefill-operand.cuh, template: cuda/prefill-operand.cuh}
      - {path: ggml/src/ggml-cuda/ternary/routing.cuh, template: cuda/routing.cuh}
      - {path: ggml/src/ggml-cuda/ternary/prefill-layout.cuh, template: cuda/prefill-layout.cuh}
      - {path: ggml/src/ggml-cuda/ternary/prefill-load.cuh, template: cuda/prefill-load.cuh}
      - {path: ggml/src/ggml-cuda/ternary/prefill-multiply.cuh, template: cuda/prefill-multiply.cuh}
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
        site: {kind: include, after: mmid.cuh}
        text: '#include "ternary/mul-mat.cuh"'
      - file: ggml/src/ggml-cuda/mmq.cu
        site: {kind: statement, function: ggml_cuda_mul_mat_q, before: GGML_TENSOR_BINARY_OP_LOCALS}
        text: |+
          if (ggml_cuda_ternary_mul_mat(ctx, src0, src1, ids, dst{{ ", fusion" if tree_has("ggml/src/ggml-cuda/mmq.cu", "fusion->gate") }})) {
              return;
          }

  - when: archs | selectattr("compute_capability") | list
    optional: true
    message: |
      CUDA: fuse the nodes around products of {{ type_names }}

      Products that share an input run as one launch, with the norm before them
      and the bias, residual or GLU after them. Launches, not bytes, limit how
      fast such small weights generate, and a prompt's input is quantized once.
    files:
      - {path: ggml/src/ggml-cuda/ternary/fusion.cuh, template: cuda/fusion.cuh}
      - {path: ggml/src/ggml-cuda/ternary/fusion.cu, template: cuda/fusion.cu}
    edits:
      - file: ggml/src/ggml-cuda/ggml-cuda.cu
        site: {kind: include, after: ggml-cuda/mmvq.cuh}
        text: '#include "ggml-cuda/ternary/fusion.cuh"'
      - file: ggml/src/ggml-cuda/ggml-cuda.cu
        site: {kind: statement, function: ggml_cuda_graph_evaluate_and_capture, before: "int nodes_to_skip = ggml_cuda_try_fuse"}
        text: |+
          if (!ggml_cuda_fusion_disabled() && stream_ctx.concurrent_events.empty()) {
              if (const int nodes_run = ggml_cuda_ternary_fuse(*cuda_ctx, cgraph, i)) {
                  i += nodes_run - 1;
                  continue;
              }
          }

      - file: ggml/src/ggml-cuda/ggml-cuda.cu
        site: {kind: statement, function: ggml_backend_cuda_graph_optimize, after: "const bool disable_fusion = ggml_cuda_fusion_disabled()"}
        text: |

          if (!disable_fusion) {
              ggml_cuda_ternary_group_products(cgraph);
          }
