#include "graph.cuh"

namespace ggml_ternary {

indexed_graph::indexed_graph(const ggml_cgraph * graph) : graph(graph), slots(graph->visited_hash_set.size) {
    edges.reserve(2 * graph->n_nodes);

    // Backwards, so that each list of readers comes out in the graph's order.
    for (int i = graph->n_nodes - 1; i >= 0; --i) {
        const ggml_tensor * node = graph->nodes[i];
        if (const int slot = slot_of(node); slot >= 0) {
            slots[slot].position = i;
        }
        if (ggml_op_is_empty(node->op)) {
            continue;
        }
        for (const ggml_tensor * operand : node->src) {
            if (const int slot = operand ? slot_of(without_views(operand)) : -1; slot >= 0) {
                edges.push_back({ node, slots[slot].first_edge });
                slots[slot].first_edge = int(edges.size()) - 1;
            }
        }
    }
}

int indexed_graph::slot_of(const ggml_tensor * tensor) const {
    const ggml_hash_set & set  = graph->visited_hash_set;
    const size_t          slot = set.size ? ggml_hash_find(&set, tensor) : GGML_HASHSET_FULL;
    return slot != GGML_HASHSET_FULL && ggml_bitset_get(set.used, slot) ? int(slot) : -1;
}

const ggml_tensor * indexed_graph::last_op() const {
    int i = graph->n_nodes - 1;
    while (i > 0 && graph->nodes[i]->op == GGML_OP_NONE) {
        --i;
    }
    return graph->nodes[i];
}

int indexed_graph::position(const ggml_tensor * tensor) const {
    const int slot = slot_of(tensor);
    return slot < 0 ? -1 : slots[slot].position;
}

int indexed_graph::use_count(const ggml_tensor * tensor) const {
    const int slot = slot_of(tensor);
    return slot < 0 ? INT_MAX : graph->use_counts[slot];
}

void indexed_graph::reorder(int first, const std::vector<ggml_tensor *> & nodes) {
    for (ggml_tensor * node : nodes) {
        if (const int slot = slot_of(node); slot >= 0) {
            slots[slot].position = first;
        }
        graph->nodes[first++] = node;
    }
}

} // namespace ggml_ternary
