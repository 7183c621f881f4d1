#pragma once

// The nodes that one fusion replaces. A pattern finds and claims them, and marks those whose results the launch writes.
// The checks that every fusion needs are here, so no pattern repeats them.

#include "graph.cuh"

#include <algorithm>

namespace ggml_ternary {

// A set of a node's 32-bit op parameters.
template <typename... Indices>
constexpr uint32_t params(const Indices... indices) {
    return (0u | ... | (1u << indices));
}

// What a pattern knows of a node. llama.cpp adds parameters and operands to its ops, and leaves them zero where they are unused.
// So a node that has any other is not claimed.
struct understood {
    int      operands;
    uint32_t parameters = 0;
};

class subgraph {
  public:
    // Nodes before `first` cannot be claimed.
    subgraph(const indexed_graph & graph, const int anchor, const int first)
        : graph(graph), lowest(std::max(first, anchor - PATTERN_REACH)), highest(anchor + PATTERN_REACH) {}

    // For patterns. The searches find only nodes that are free to be claimed, and give null for null.

    // The `op` that computes the tensor, or of which it is a view.
    const ggml_tensor * producer(const ggml_tensor * tensor, ggml_op op) const;

    // The first `op` that reads the tensor, or any view of the same node, and that `accept` takes.
    template <typename F>
    const ggml_tensor * reader(const ggml_tensor * tensor, const ggml_op op, const F accept) const {
        const auto matches = [&](const ggml_tensor * node) { return node->op == op && is_free(node) && accept(node); };
        return tensor ? graph.find_reader(tensor, matches) : nullptr;
    }

    const ggml_tensor * reader(const ggml_tensor * tensor, const ggml_op op) const {
        return reader(tensor, op, [](const ggml_tensor *) { return true; });
    }

    // The first node after this one that has a launch of its own.
    const ggml_tensor * next(const ggml_tensor * node) const;

    // Whether the tensor is ready before the node runs.
    bool precedes(const ggml_tensor * tensor, const ggml_tensor * node) const;

    // False for null, and for a node with more than the pattern understands.
    bool claim(const ggml_tensor * node, understood known);

    // Runs part of a pattern, and takes its claims back if it returns false.
    template <typename F>
    bool attempt(const F part) {
        const size_t count = members.size();
        const bool   found = part();
        members.resize(found ? members.size() : count);
        return found;
    }

    // Whether the node's result has only one reader, and the caller does not read it either.
    bool has_one_reader(const ggml_tensor * node) const;

    // Whether anything but the claimed nodes reads this one's result.
    bool is_read_outside(const ggml_tensor * node) const;

    // The launch writes this node's result. That may have the very address and shape of the input `in_place_of`.
    void mark_output(const ggml_tensor * node, const ggml_tensor * in_place_of = nullptr);

    // The launcher copes with outputs that overlap this input, or declines by itself.
    void mark_checked_by_launcher(const ggml_tensor * input) { self_checked = input; }

    // For the engine.

    // The positions of the first and after the last claimed node that has a launch of its own.
    int begin() const;
    int end() const;

    // The same with idle nodes. A node may be empty in one batch only, and the order of nodes must not depend on that.
    int first_claimed() const;

    bool has(const ggml_tensor * node) const { return find(node) != nullptr; }

    // Whether each result that the launch does not write is needed by nothing else.
    bool is_closed() const;

    // Whether no other launch lies between the claimed nodes.
    bool is_contiguous() const;

    // Whether an output shares memory with an input or another output. Needs addresses.
    bool has_aliasing() const;

    // Calls visit for each operand that no claimed node computes, with its node.
    template <typename F>
    void for_each_input(const F visit) const {
        for (const member & each : members) {
            for (int i = 0; i < each.operands; ++i) {
                if (const ggml_tensor * input = each.node->src[i]; input && !has(without_views(input))) {
                    visit(input, each.node);
                }
            }
        }
    }

    bool may_be_overwritten(const ggml_tensor * input) const;

  private:
    struct member {
        const ggml_tensor * node;
        int                 operands;
        bool                is_output;
        const ggml_tensor * in_place_of;
    };

    const indexed_graph & graph;
    const int             lowest;
    const int             highest;
    std::vector<member>   members;
    const ggml_tensor *   self_checked = nullptr;

    const member * find(const ggml_tensor * node) const;

    bool is_free(const ggml_tensor * node) const;
};

} // namespace ggml_ternary
