when: archs | selectattr("compute_capability") | list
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
