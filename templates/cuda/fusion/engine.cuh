#pragma once

// Where the CUDA backend hands a graph to the fusions around ternary products. A graph without such a product is left alone.

#include "../product/mul-mat.cuh"

#include <functional>
#include <memory>

namespace ggml_ternary {

// Keeps a tensor allocated until a node has run.
using tensor_keeper = std::function<void(ggml_tensor * tensor, ggml_tensor * until)>;

#ifdef GGML_CUDA_TERNARY_MMA

// Moves the nodes of each fusion next to each other, and keeps its inputs from being overwritten by its outputs.
// Must precede allocation. Returns whether the graph has fusions.
bool prepare_graph(ggml_cgraph * graph, const tensor_keeper & keep);

class fusion_matcher;

// The fusions of a graph during one evaluation. It looks at the graph only when it is first asked to run.
class fused_graph {
  public:
    fused_graph(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph);
    ~fused_graph();

    // Runs fusions from node `first` on, for as long as one follows another. Returns how many nodes they took.
    int run(int first);

  private:
    ggml_backend_cuda_context &     ctx;
    const ggml_cgraph *             graph;
    bool                            is_inspected = false;
    int                             after_ours   = -1; // the node that follows the last fusion, which has not triggered
    std::unique_ptr<fusion_matcher> matcher;           // null if the graph has no fusions
};

#else

static inline bool prepare_graph(ggml_cgraph *, const tensor_keeper &) {
    return false;
}

struct fused_graph {
    fused_graph(ggml_backend_cuda_context &, const ggml_cgraph *) {}

    int run(int) { return 0; }
};

#endif // GGML_CUDA_TERNARY_MMA

} // namespace ggml_ternary
