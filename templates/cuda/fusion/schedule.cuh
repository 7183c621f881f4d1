#pragma once

// Changes the order of a graph's nodes so that those of a fusion stand together.

#include "subgraph.cuh"

namespace ggml_ternary {

// Whether `later` must stay after `earlier`: it needs that one's result, or one of them writes memory that the other uses.
static bool must_follow(const ggml_tensor * later, const ggml_tensor * earlier) {
    const auto uses = [](const ggml_tensor * node, const auto is_meant) {
        return std::any_of(std::begin(node->src), std::end(node->src), [&](const ggml_tensor * s) { return s && is_meant(s); });
    };
    const auto writes_for = [&](const ggml_tensor * writer, const ggml_tensor * user) {
        const auto shares = [&](const ggml_tensor * tensor) { return storage_of(tensor) == storage_of(writer); };
        return !is_idle(writer) && !is_idle(user) && (shares(user) || uses(user, shares));
    };
    return uses(later, [&](const ggml_tensor * operand) { return operand == earlier; }) || writes_for(earlier, later) ||
           (later->view_src && writes_for(later, earlier));
}

// Each other node between the claimed ones goes before them if it can, and else after them.
// Returns false, having changed nothing, if one can do neither.
static bool gather(indexed_graph & graph, const subgraph & nodes) {
    std::vector<ggml_tensor *> before, fused, after;

    const int begin = nodes.first_claimed();
    for (int i = begin, end = nodes.end(); i < end; ++i) {
        ggml_tensor * node    = graph.node(i);
        const auto    follows = [&](const std::vector<ggml_tensor *> & group) {
            return std::any_of(group.begin(), group.end(), [&](const ggml_tensor * earlier) { return must_follow(node, earlier); });
        };
        if (follows(after)) {
            if (nodes.has(node)) {
                return false;
            }
            after.push_back(node);
        } else if (nodes.has(node)) {
            fused.push_back(node);
        } else {
            (!follows(fused) ? before : is_idle(node) ? fused : after).push_back(node);
        }
    }
    before.insert(before.end(), fused.begin(), fused.end());
    before.insert(before.end(), after.begin(), after.end());
    graph.reorder(begin, before);
    return true;
}

} // namespace ggml_ternary
