#pragma once

// A ggml graph as the patterns of fusions search it: from a tensor to the node that computes it, and to those that read it.
// Views are looked through. Nothing here needs an address, so it also works before allocation.

#include "../product/describe.cuh"

#include <vector>

namespace ggml_ternary {

// The most nodes, views included, between the anchor of a pattern and any other of its nodes.
constexpr int PATTERN_REACH = 96;

static inline bool is_view(const ggml_tensor * tensor) {
    return tensor->op != GGML_OP_NONE && ggml_op_is_empty(tensor->op);
}

// Whether the backend passes over the node without a launch.
static inline bool is_idle(const ggml_tensor * node) {
    return ggml_op_is_empty(node->op) || ggml_is_empty(node) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE);
}

// The node, weight or input of which this is a view; or the tensor itself.
static inline const ggml_tensor * without_views(const ggml_tensor * tensor) {
    while (is_view(tensor)) {
        tensor = tensor->src[0];
    }
    return tensor;
}

// The tensor that owns the memory. It differs from without_views for an op that works in place.
static inline const ggml_tensor * storage_of(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

// Whether `view` has all values of `tensor` in their order, as a reshape does.
static inline bool is_reshape_of(const ggml_tensor * view, const ggml_tensor * tensor) {
    return without_views(view) == without_views(tensor) && ggml_is_contiguous(view) && ggml_is_contiguous(tensor) &&
           ggml_nelements(view) == ggml_nelements(tensor) && view->view_offs == tensor->view_offs;
}

// Of a binary node, the operand that is not `operand`; or null if the node does not have that one.
static inline const ggml_tensor * other_operand(const ggml_tensor * node, const ggml_tensor * operand) {
    return node->src[0] == operand ? node->src[1] : node->src[1] == operand ? node->src[0] : nullptr;
}

static inline bool is_constant_vector(const ggml_tensor * tensor, const int64_t length) {
    return is_constant(tensor) && tensor->type == GGML_TYPE_F32 && ggml_is_vector(tensor) && ggml_is_contiguous(tensor) &&
           tensor->ne[0] == length;
}

static inline bool is_ternary_product(const ggml_tensor * node) {
    // Weights that a graph computes are left to the usual dispatcher.
    return (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && is_constant(node->src[0]) &&
           has_tensor_core_kernels(node->src[0]->type);
}

// The ternary product whose result this is, perhaps with a scale and a bias; or null. Fusions that have nothing to do with the
// weights' type ask this, so that models of other types run the same code as without the series.
static inline const ggml_tensor * product_behind(const ggml_tensor * tensor) {
    tensor = without_views(tensor);
    for (const ggml_op op : { GGML_OP_ADD, GGML_OP_MUL }) {
        tensor = tensor->op == op ? without_views(tensor->src[0]) : tensor;
    }
    return is_ternary_product(tensor) ? tensor : nullptr;
}

class indexed_graph {
  public:
    explicit indexed_graph(const ggml_cgraph * graph);

    int size() const { return graph->n_nodes; }

    ggml_tensor * node(const int position) const { return graph->nodes[position]; }

    // Tests append nodes without an op to a graph. This is the last one that has an op.
    const ggml_tensor * last_op() const;

    // Negative if the tensor is no node of this graph.
    int position(const ggml_tensor * tensor) const;

    // How many operands are this very tensor, also in other parts of a graph that the scheduler has split.
    int use_count(const ggml_tensor * tensor) const;

    // Calls visit for each node that reads the tensor or another view of the same node, until that returns true.
    template <typename F>
    const ggml_tensor * find_reader(const ggml_tensor * tensor, const F visit) const {
        const int slot = slot_of(without_views(tensor));
        for (int edge = slot < 0 ? -1 : slots[slot].first_edge; edge >= 0; edge = edges[edge].next) {
            if (visit(edges[edge].reader)) {
                return edges[edge].reader;
            }
        }
        return nullptr;
    }

    // Puts these nodes at `first` and the positions after it.
    void reorder(int first, const std::vector<ggml_tensor *> & nodes);

  private:
    struct slot_entry {
        int position   = -1;
        int first_edge = -1;
    };

    struct edge_entry {
        const ggml_tensor * reader;
        int                 next;
    };

    const ggml_cgraph *     graph;
    std::vector<slot_entry> slots; // by the slot of the graph's own hash set
    std::vector<edge_entry> edges;

    int slot_of(const ggml_tensor * tensor) const;
};

} // namespace ggml_ternary
