when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
message: |
  CUDA: one launch for the heads of {{ type_names }} attention

  The norms, RoPE and cache writes between the products of Q, K and V and
  attention run as one kernel.
kernels:
  - {name: ternary_transform_heads, runs_in: prompts, models: [dense, moe]}
files:
  - {path: ggml/src/ggml-cuda/ternary/heads.cuh, template: cuda/heads.cuh}
  - {path: ggml/src/ggml-cuda/ternary/heads.cu, template: cuda/heads.cu.j2}
edits:
  - file: ggml/src/ggml-cuda/ternary/fusion.cuh
    site: {kind: declaration, after: int ternary_fuse_products(}
    text: |

      // Keeps the results of the products from being overwritten by those of the nodes that are fused after them.
      void ternary_keep_heads(const ggml_cgraph * graph, const ternary_keeper & keep);

      // For up to three results of products: [RMS_NORM, MUL], [ROPE], [SET_ROWS].
      int ternary_fuse_heads(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);
  - file: ggml/src/ggml-cuda/ternary/fusion.cu
    site: {kind: statement, function: ggml_cuda_ternary_optimize, after: ternary_group_products(graph)}
    text: ternary_keep_heads(graph, keep);
  - file: ggml/src/ggml-cuda/ternary/fusion.cu
    site: {kind: statement, function: ggml_cuda_ternary_fuse, before: return ternary_fuse_products}
    text: |
      if (const int nodes = ternary_fuse_heads(ctx, graph, first)) {
          return nodes;
      }
