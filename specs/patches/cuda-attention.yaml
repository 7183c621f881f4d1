when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
message: |
  CUDA: fuse one token's attention between products of {{ type_names }}

  Beside such small weights, the five launches from Q, K and V to attention's
  result are a quarter of a token's time. One kernel does the norms, RoPE, the
  cache writes and attention. A cluster or a second kernel merges the splits
  of the cache.
kernels:
  - {name: [ternary_attend, ternary_attend_in_cluster], runs_in: generation, models: [dense, moe]}
files:
  - {path: ggml/src/ggml-cuda/ternary/attention-softmax.cuh, template: cuda/attention-softmax.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention-block.cuh, template: cuda/attention-block.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention.cuh, template: cuda/attention.cuh}
  - {path: ggml/src/ggml-cuda/ternary/attention.cu, template: cuda/attention.cu}
edits:
  - file: ggml/src/ggml-cuda/ternary/fusion.cuh
    site: {kind: declaration, after: int ternary_fuse_heads(}
    text: |

      // The same for one token's Q, K and V, and the FLASH_ATTN_EXT after them.
      int ternary_fuse_attention(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);
  - file: ggml/src/ggml-cuda/ternary/fusion.cu
    site: {kind: statement, function: ggml_cuda_ternary_fuse, before: if (const int nodes = ternary_fuse_heads}
    text: |
      if (const int nodes = ternary_fuse_attention(ctx, graph, first)) {
          return nodes;
      }
