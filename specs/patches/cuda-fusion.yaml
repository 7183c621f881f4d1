when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
optional: true
message: |
  CUDA: an engine for fusions around products of {{ type_names }}

  A fusion is a pattern and a launcher in one file of ternary/fusions/. The
  engine moves its nodes together, and checks that nothing else needs their
  results and that no output lands on an input. A graph without a product of
  these types is left as it is.
files:
  - {path: ggml/src/ggml-cuda/ternary/fusion/fusion.cmake, template: cuda/fusion/fusion.cmake}
  - {path: ggml/src/ggml-cuda/ternary/fusion/graph.cuh, template: cuda/fusion/graph.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/graph.cu, template: cuda/fusion/graph.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusion/subgraph.cuh, template: cuda/fusion/subgraph.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/subgraph.cu, template: cuda/fusion/subgraph.cu}
  - {path: ggml/src/ggml-cuda/ternary/fusion/norm-pattern.cuh, template: cuda/fusion/norm-pattern.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/schedule.cuh, template: cuda/fusion/schedule.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/fusion.cuh, template: cuda/fusion/fusion.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/engine.cuh, template: cuda/fusion/engine.cuh}
  - {path: ggml/src/ggml-cuda/ternary/fusion/engine.cu, template: cuda/fusion/engine.cu}
edits:
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: statement, function: ggml_cuda_graph_evaluate_and_capture, at: start, uses: [cuda_ctx, cgraph]}
    text: |+
      ggml_ternary::fused_graph ternary_fusions(*cuda_ctx, cgraph);

  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site:
      kind: statement
      function: ggml_cuda_graph_evaluate_and_capture
      before: ggml_cuda_try_fuse(cuda_ctx, cgraph, i)
      inside: true
      uses: is_concurrent_event_active
    text: |+
      if (const int nodes_run = is_concurrent_event_active ? 0 : ternary_fusions.run(i)) {
          i += nodes_run - 1;
          continue;
      }

  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: statement, function: ggml_backend_cuda_graph_optimize, after: "ggml_backend_cuda_context * cuda_ctx =", uses: cgraph}
    text: |

      ggml_cuda_set_device(cuda_ctx->device);
      {% if tree_has("ggml/src/ggml-cuda/ggml-cuda.cu", "params->add_alloc_dep") %}
      const bool has_ternary_fusions = ggml_ternary::prepare_graph(cgraph, [&](ggml_tensor * tensor, ggml_tensor * until) {
          params->add_alloc_dep(params->user_data, tensor, until);
      });
      {% else %}
      const bool has_ternary_fusions = ggml_ternary::prepare_graph(cgraph, [](ggml_tensor *, ggml_tensor *) {});
      {% endif %}
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: statement, function: ggml_backend_cuda_graph_optimize, after: "stream_context.reset()"}
    text: |

      // Q, K and V already share one launch, which is quicker than a stream for each.
      if (has_ternary_fusions) {
          return;
      }
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: include, after: ggml-cuda/mmvq.cuh}
    text: '#include "ggml-cuda/ternary/fusion/engine.cuh"'
