message: |
  SYCL: FP16 prompt batches for {{ type_names }}

  Ternary weights are exact in FP16, so their batches can use the matrix
  engines by default. Each token is scaled by a power of two, since an
  activation may be beyond the range of FP16. Other types stay as they
  were, and so do products for which the op or the user asks for F32.
files:
  - {path: ggml/src/ggml-sycl/ternary/fp16-route.hpp, template: sycl/fp16-route.hpp.j2}
  - {path: ggml/src/ggml-sycl/ternary/fp16-route.cpp, template: sycl/fp16-route.cpp}
  - {path: tests/test-backend-ops-ternary-precision.h, template: sycl/precision-cases.h.j2}
edits:
  - file: ggml/src/ggml-sycl/CMakeLists.txt
    site: {kind: cmake, after: "target_sources(ggml-sycl PRIVATE ${GGML_HEADERS_SYCL}"}
    text: target_sources(ggml-sycl PRIVATE ternary/fp16-route.cpp)
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    site: {kind: include, after: ggml-sycl/sycl_hw.hpp}
    text: '#include "ggml-sycl/ternary/fp16-route.hpp"'
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    site: {kind: statement, function: ggml_sycl_op_mul_mat_sycl, before: "int id;"}
    text: |+
      if (row_diff == src0->ne[1] && ggml_sycl_ternary_takes_fp16(src0, src1, dst)) {
          ggml_sycl_ternary_mul_mat_fp16(ctx, src0, dst, src0_dd_i, src1_ddf_i, dst_dd_i, src1_ncols, stream);
          return;
      }

  # What is left has asked for F32, which a build with GGML_SYCL_F16 would overrule on some trees.
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    when: tree_has("ggml/src/ggml-sycl/ggml-sycl.cpp", "if ((src0->type == GGML_TYPE_F16 || ggml_is_quantized(")
    site: {kind: statement, function: ggml_sycl_op_mul_mat_sycl, before: "if ((src0->type == GGML_TYPE_F16 || ggml_is_quantized("}
    text: use_fp16 = use_fp16 && !ggml_sycl_is_ternary(src0->type);
  # A product that goes to oneDNN cannot be recorded in a SYCL graph, and this function predicts which do.
  - file: ggml/src/ggml-sycl/ggml-sycl.cpp
    when: tree_has("ggml/src/ggml-sycl/ggml-sycl.cpp", "bool mul_mat_uses_onednn(")
    site: {kind: statement, function: mul_mat_uses_onednn, before: "const int64_t gemm_flops"}
    text: |
      if (ggml_sycl_ternary_takes_fp16(src0, src1, dst)) {
          return ggml_sycl_ternary_takes_onednn();
      }
  - file: tests/test-backend-ops.cpp
    site: {kind: statement, function: make_test_cases_eval, before: "return test_cases"}
    text: |+
      add_ternary_precision_cases(test_cases);

  - file: tests/test-backend-ops.cpp
    site: {kind: declaration, after: "static const ggml_type other_types[]"}
    text: |

      #include "test-backend-ops-ternary-precision.h"
