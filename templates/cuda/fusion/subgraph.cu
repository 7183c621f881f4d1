#include "subgraph.cuh"

namespace ggml_ternary {

const subgraph::member * subgraph::find(const ggml_tensor * node) const {
    const auto found = std::find_if(members.begin(), members.end(), [&](const member & each) { return each.node == node; });
    return found == members.end() ? nullptr : &*found;
}

bool subgraph::is_free(const ggml_tensor * node) const {
    const int position = graph.position(node);
    return position >= std::max(lowest, 0) && position <= highest && node->flags & GGML_TENSOR_FLAG_COMPUTE && !has(node);
}

const ggml_tensor * subgraph::producer(const ggml_tensor * tensor, const ggml_op op) const {
    const ggml_tensor * node = tensor ? without_views(tensor) : nullptr;
    return node && node->op == op && is_free(node) ? node : nullptr;
}

bool subgraph::precedes(const ggml_tensor * tensor, const ggml_tensor * node) const {
    return graph.position(without_views(tensor)) < graph.position(node);
}

const ggml_tensor * subgraph::next(const ggml_tensor * node) const {
    for (int i = node ? graph.position(node) + 1 : graph.size(); i < graph.size(); ++i) {
        if (!is_idle(graph.node(i))) {
            return is_free(graph.node(i)) ? graph.node(i) : nullptr;
        }
    }
    return nullptr;
}

bool subgraph::claim(const ggml_tensor * node, const understood known) {
    if (!node || !is_free(node) || std::any_of(node->src + known.operands, std::end(node->src), [](const ggml_tensor * s) { return s; })) {
        return false;
    }
    for (size_t i = 0; i < std::size(node->op_params); ++i) {
        if (node->op_params[i] != 0 && !(i < 32 && known.parameters >> i & 1)) {
            return false;
        }
    }
    members.push_back({ node, known.operands, false, nullptr });
    return true;
}

void subgraph::mark_output(const ggml_tensor * node, const ggml_tensor * in_place_of) {
    member * found = const_cast<member *>(find(node));
    GGML_ASSERT(found);
    found->is_output   = true;
    found->in_place_of = in_place_of;
}

bool subgraph::has_one_reader(const ggml_tensor * node) const {
    return graph.use_count(node) == 1 && !(node->flags & GGML_TENSOR_FLAG_OUTPUT);
}

bool subgraph::is_read_outside(const ggml_tensor * node) const {
    // The node and each view of it that leads to a claimed node, with the uses that those paths account for.
    std::vector<std::pair<const ggml_tensor *, int>> uses = { { node, 0 } };
    for (const member & each : members) {
        for (int i = 0; i < each.operands; ++i) {
            const ggml_tensor * tensor = each.node->src[i];
            if (!tensor || without_views(tensor) != node) {
                continue;
            }
            // An evaluation callback cuts the graph after a node and may read its operands, as llama-imatrix does with products.
            if (is_ternary_product(each.node) && each.node == graph.last_op()) {
                return true;
            }
            for (;; tensor = tensor->src[0]) {
                const auto seen = std::find_if(uses.begin(), uses.end(), [&](const auto & use) { return use.first == tensor; });
                if (seen != uses.end()) {
                    ++seen->second;
                    break;
                }
                uses.push_back({ tensor, 1 });
            }
        }
    }
    return std::any_of(uses.begin(), uses.end(), [&](const auto & use) {
        return graph.use_count(use.first) != use.second || use.first->flags & GGML_TENSOR_FLAG_OUTPUT;
    });
}

int subgraph::begin() const {
    int first = INT_MAX;
    for (const member & each : members) {
        first = is_idle(each.node) ? first : std::min(first, graph.position(each.node));
    }
    return first;
}

int subgraph::first_claimed() const {
    int first = INT_MAX;
    for (const member & each : members) {
        first = std::min(first, graph.position(each.node));
    }
    return first;
}

int subgraph::end() const {
    int last = -1;
    for (const member & each : members) {
        last = is_idle(each.node) ? last : std::max(last, graph.position(each.node));
    }
    return last + 1;
}

bool subgraph::is_closed() const {
    return std::all_of(members.begin(), members.end(), [&](const member & each) {
        // A node that works in place changes another tensor, which must then be one that is not written either.
        const member * changed = find(storage_of(each.node));
        return each.is_output || is_idle(each.node) || (changed && !changed->is_output && !is_read_outside(each.node));
    });
}

bool subgraph::is_contiguous() const {
    for (int i = begin(), last = end(); i < last; ++i) {
        if (!is_idle(graph.node(i)) && !has(graph.node(i))) {
            return false;
        }
    }
    return true;
}

bool subgraph::may_be_overwritten(const ggml_tensor * input) const {
    return std::any_of(members.begin(), members.end(), [&](const member & each) { return each.in_place_of == input; });
}

bool subgraph::has_aliasing() const {
    bool found = false;
    for (const member & output : members) {
        if (!output.is_output || is_idle(output.node)) {
            continue;
        }
        const ggml_tensor * written = output.node;

        // A write into a cache is the purpose of its node, and the kernel orders it with its own reads of that cache.
        const bool is_cache_write = written->op == GGML_OP_SET_ROWS || written->op == GGML_OP_CPY || written->op == GGML_OP_FILL;
        const auto spoils         = [&](const ggml_tensor * other) {
            return overlap(written, other) && !(is_cache_write && storage_of(other) == storage_of(written));
        };

        for_each_input([&](const ggml_tensor * input, const ggml_tensor *) {
            const bool in_place = input == output.in_place_of && input->data == written->data && ggml_are_same_shape(input, written) &&
                                  ggml_are_same_stride(input, written);
            found               = found || (!in_place && input != self_checked && spoils(input));
        });
        for (const member & other : members) {
            found = found || (&other != &output && other.is_output && spoils(other.node));
        }
    }
    return found;
}

} // namespace ggml_ternary
