#pragma once

// What the fusions ask of a graph.

#include "describe.cuh"

static inline bool ternary_is_product(const ggml_tensor * node) {
    // A hint asks for a path of its own. Weights that a graph computes are left to the usual dispatcher.
    return (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && ternary_serves(node->src[0]->type) &&
           ggml_get_op_params_i32(node, 1) == GGML_HINT_NONE && ternary_is_constant(node->src[0]);
}

static inline const ggml_tensor * ternary_storage(const ggml_tensor * tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

// The product whose result this is, perhaps with a scale, a bias or a GLU; or null.
static inline const ggml_tensor * ternary_product_behind(const ggml_tensor * tensor) {
    tensor = ternary_storage(tensor);
    for (const ggml_op op : { GGML_OP_GLU, GGML_OP_ADD, GGML_OP_MUL }) {
        tensor = tensor->op == op ? tensor->src[0] : tensor;
    }
    return ternary_is_product(tensor) ? tensor : nullptr;
}

// The first node from `index` on that launches a kernel, or n_nodes.
static inline int ternary_skip_views(const ggml_cgraph * graph, int index) {
    while (index < graph->n_nodes && ggml_op_is_empty(graph->nodes[index]->op)) {
        ++index;
    }
    return index;
}

// Whether `operand`, of node `index`, is `result` or a view of it, and nothing else reads either. `result` then need not be written.
static inline bool ternary_only_feeds(const ggml_cgraph * graph, const ggml_tensor * result, const ggml_tensor * operand, int index) {
    if (ternary_storage(operand) != result) {
        return false;
    }
    for (;; operand = operand->src[0]) {
        while (index >= 0 && graph->nodes[index] != operand) {
            --index;
        }
        if (index < 0 || ggml_node_get_use_count(graph, index) != 1 || operand->flags & GGML_TENSOR_FLAG_OUTPUT) {
            return false;
        }
        if (!operand->view_src || !ggml_op_is_empty(operand->op)) {
            return operand == result;
        }
    }
}

// The other operand of node `index`, if that is an `op` of the node before it.
static inline const ggml_tensor * ternary_operand_of(const ggml_cgraph * graph, const int index, const ggml_op op) {
    if (!ggml_can_fuse(graph, index - 1, { graph->nodes[index - 1]->op, op })) {
        return nullptr;
    }
    const ggml_tensor * node = graph->nodes[index];
    return node->src[node->src[0] == graph->nodes[index - 1] ? 1 : 0];
}
