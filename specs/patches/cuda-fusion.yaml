when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
message: |
  CUDA: fuse the nodes around products of {{ type_names }}

  Products that share an input run as one launch, with the norm before them
  and the scale, bias, residual or GLU after them. Launches, not bytes, limit
  how fast such small weights generate, and a prompt's input is quantized once.
files:
  - {path: ggml/src/ggml-cuda/ternary/graph.cuh, template: cuda/graph.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion.cuh, template: cuda/fusion.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion.cu, template: cuda/fusion.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusion-products.cu, template: cuda/fusion-products.cu}
edits:
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site:
      kind: statement
      function: ggml_cuda_graph_evaluate_and_capture
      before: ggml_cuda_try_fuse(cuda_ctx, cgraph, i)
      inside: true
      uses: stream_ctx.concurrent_events
    text: |+
      if (const int nodes_run = stream_ctx.concurrent_events.empty() ? ggml_cuda_ternary_fuse(*cuda_ctx, cgraph, i) : 0) {
          i += nodes_run - 1;
          continue;
      }

  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: statement, function: ggml_backend_cuda_graph_optimize, after: "ggml_backend_cuda_context * cuda_ctx =", uses: cgraph}
    text: |

      ggml_cuda_set_device(cuda_ctx->device);
      {% if tree_has("ggml/src/ggml-cuda/ggml-cuda.cu", "params->add_alloc_dep") %}
      ggml_cuda_ternary_optimize(cgraph, [&](ggml_tensor * tensor, ggml_tensor * until) {
          params->add_alloc_dep(params->user_data, tensor, until);
      });
      {% else %}
      ggml_cuda_ternary_optimize(cgraph, [](ggml_tensor *, ggml_tensor *) {});
      {% endif %}
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: include, after: ggml-cuda/mmvq.cuh}
    text: '#include "ggml-cuda/ternary/fusion.cuh"'
