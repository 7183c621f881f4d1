#include "fusion.cuh"
#include "graph.cuh"

// How many nodes may lie between products that are grouped.
constexpr int TERNARY_REACH = 48;

constexpr int TERNARY_FEW_COLUMNS = 8;

static bool ternary_share_input(const ggml_tensor * product, const ggml_tensor * node) {
    return ternary_is_product(node) && node->src[1] == product->src[1] && node->src[2] == product->src[2] &&
           node->src[0]->ne[2] == product->src[0]->ne[2] && node->src[0]->ne[3] == product->src[0]->ne[3];
}

// The constant that the node after a product multiplies it by, as in BitNet; or null.
static const ggml_tensor * ternary_scale_of(const ggml_cgraph * graph, const int index) {
    const ggml_tensor * scale = ternary_operand_of(graph, index + 1, GGML_OP_MUL);
    return scale && ternary_is_constant(scale) && ggml_is_scalar(scale) && scale->type == GGML_TYPE_F32 ? scale : nullptr;
}

// A product's node, and those of its scale and bias if they are constant.
static int ternary_movable_nodes(const ggml_cgraph * graph, const int index) {
    const int           nodes = ternary_scale_of(graph, index) ? 2 : 1;
    const ggml_tensor * bias  = ternary_operand_of(graph, index + nodes, GGML_OP_ADD);
    return bias && ternary_is_constant(bias) ? nodes + 1 : nodes;
}

void ternary_group_products(ggml_cgraph * graph) {
    for (int first = 0; first < graph->n_nodes; ++first) {
        const ggml_tensor * product = graph->nodes[first];
        if (product->op != GGML_OP_MUL_MAT || !ternary_is_product(product)) {
            continue;
        }

        int end = first + ternary_movable_nodes(graph, first);
        for (int i = end; i < std::min(first + TERNARY_REACH, graph->n_nodes); ++i) {
            const ggml_tensor * node = graph->nodes[i];
            if (ternary_storage(node) == ternary_storage(product->src[1]) && !ggml_op_is_empty(node->op)) {
                break; // the input changes in place
            }
            if (ternary_share_input(product, node)) {
                const int count = ternary_movable_nodes(graph, i);
                std::rotate(graph->nodes + end, graph->nodes + i, graph->nodes + i + count);
                end += count;
                i += count - 1;
            }
        }
        first = end - 1;
    }
}

// Nodes `begin` to `end` - 1 of a graph.
struct ternary_match {
    struct product {
        const ggml_tensor * node;
        const ggml_tensor * scale;
        const ggml_tensor * bias;
        const ggml_tensor * result;
    };

    int                 begin;
    int                 end;
    const ggml_tensor * norm         = nullptr;
    const ggml_tensor * norm_weights = nullptr;
    product             products[TERNARY_MAX_MATRICES];
    int                 count = 0;
    const ggml_tensor * glu   = nullptr; // of products[0], the up one, and products[1]

    ternary_match(const ggml_cgraph * graph, const int first) : begin(first), end(first) {
        match_norm(graph);
        while (count < TERNARY_MAX_MATRICES && end < graph->n_nodes && match_product(graph)) {
        }
        match_glu(graph);
    }

    const ggml_tensor * input() const { return norm ? norm->src[0] : products[0].node->src[1]; }

    bool is_result(const ggml_tensor * node) const {
        return glu ? node == glu : std::any_of(products, products + count, [&](const product & p) { return p.result == node; });
    }

  private:
    void match_norm(const ggml_cgraph * graph) {
        const ggml_tensor * node    = graph->nodes[begin];
        const ggml_tensor * factors = node->op == GGML_OP_RMS_NORM ? ternary_operand_of(graph, begin + 1, GGML_OP_MUL) : nullptr;
        if (factors) {
            norm         = node;
            norm_weights = factors;
            end          = begin + 2;
        }
    }

    bool match_product(const ggml_cgraph * graph) {
        const ggml_tensor * node = graph->nodes[end];
        if (count ? !ternary_share_input(products[0].node, node)
                  : !ternary_is_product(node) || (norm && node->src[1] != graph->nodes[end - 1])) {
            return false;
        }
        const ggml_tensor * scale = node->op == GGML_OP_MUL_MAT ? ternary_scale_of(graph, end) : nullptr;
        end += scale ? 1 : 0;

        // A sum with the result of this very launch has to wait for its end.
        const ggml_tensor * bias = node->op == GGML_OP_MUL_MAT ? ternary_operand_of(graph, end + 1, GGML_OP_ADD) : nullptr;
        if (std::find(graph->nodes + begin, graph->nodes + end + 1, bias) != graph->nodes + end + 1) {
            bias = nullptr;
        }
        end += bias ? 2 : 1;
        products[count++] = { node, scale, bias, graph->nodes[end - 1] };
        return true;
    }

    void match_glu(const ggml_cgraph * graph) {
        const ggml_tensor * node = count == 2 && end < graph->n_nodes ? graph->nodes[end] : nullptr;
        if (!node || node->op != GGML_OP_GLU || ggml_get_op_params_i32(node, 1) /* swapped */) {
            return;
        }
        if (node->src[0] == products[0].result) {
            std::swap(products[0], products[1]);
        }
        if (node->src[0] == products[1].result && node->src[1] == products[0].result) {
            glu = node;
            ++end;
        }
    }
};

void ternary_keep_norm_inputs(const ggml_cgraph * graph, const ternary_keeper & keep) {
    for (int first = 0; first < graph->n_nodes; ++first) {
        const ternary_match match(graph, first);
        if (match.norm && match.count > 0 && ternary_only_feeds(graph, ternary_storage(match.input()), match.input(), first)) {
            keep(const_cast<ggml_tensor *>(ternary_storage(match.input())), graph->nodes[match.end - 1]);
        }
    }
}

// No other node may need a tensor that is now never written, and no result may land on what the launch still reads.
static bool ternary_is_safe(const ggml_cgraph * graph, const ternary_match & match) {
    std::vector<ggml_op> ops;
    std::vector<int>     results;
    for (int i = match.begin; i < match.end; ++i) {
        ops.push_back(graph->nodes[i]->op);
        if (match.is_result(graph->nodes[i])) {
            results.push_back(i);
        }
    }
    // An evaluation callback cuts the graph after the node that it wants, and that of llama-imatrix reads the node's input.
    const auto is_idle = [](const ggml_tensor * node) { return node->op == GGML_OP_NONE; };
    const bool is_last = std::all_of(graph->nodes + match.end, graph->nodes + graph->n_nodes, is_idle);
    if (match.norm && is_last && ternary_is_product(graph->nodes[match.end - 1])) {
        return false;
    }
    if (!ggml_can_fuse_subgraph(graph, match.begin, ops.size(), ops.data(), results.data(), results.size())) {
        return false;
    }

    for (const int index : results) {
        const ggml_tensor * result = graph->nodes[index];
        const auto          spoils = [&](const ggml_tensor * read) { return read && ternary_overlap(result, read); };
        for (int i = 0; i < match.count; ++i) {
            const ternary_match::product & p = match.products[i];

            // The thread that writes an element has read its addend.
            const bool in_place = p.result == result && p.bias && p.bias->data == result->data && ggml_are_same_shape(p.bias, result);
            if (spoils(p.node->src[2]) || (!in_place && spoils(p.bias))) {
                return false;
            }
        }
    }
    return true;
}

static bool ternary_describe(ternary_product & p, const ternary_match & match) {
    const ternary_match::product & first = match.products[0];
    if (!ternary_describe(p, first.node->src[0], match.input(), first.node->src[2]) ||
        (match.norm && !ternary_add_norm(p, match.norm_weights, ggml_get_op_params_f32(match.norm, 0)))) {
        return false;
    }
    if (match.glu) {
        const ternary_match::product & gate = match.products[1];
        return ternary_add_matrix(p, first.node->src[0], first.scale, first.bias, match.glu) &&
               ternary_add_gate(p, gate.node->src[0], gate.scale, gate.bias, match.glu);
    }
    return std::all_of(match.products, match.products + match.count, [&](const ternary_match::product & each) {
        return ternary_add_matrix(p, each.node->src[0], each.scale, each.bias, each.result);
    });
}

// A guess that only affects speed.
static bool ternary_follows_product(const ggml_cgraph * graph, int index) {
    do {
        --index;
    } while (index > 0 && ggml_op_is_empty(graph->nodes[index]->op));
    return index >= 0 && ternary_product_behind(graph->nodes[index]);
}

// Runs one token's routed gate and up together with those of the shared expert, which llama.cpp moves next to them.
static int ternary_fuse_shared_expert(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, const ternary_match & routed,
                                      const ternary_product & p) {
    const int next = ternary_skip_views(graph, routed.end);
    if (!p.ids || !routed.glu || next == graph->n_nodes) {
        return 0;
    }

    const ternary_match match(graph, next);

    ternary_product shared;
    if (!match.glu || match.norm || !ternary_is_safe(graph, match) || !ternary_describe(shared, match) || shared.ids || shared.x != p.x ||
        shared.tokens * shared.channels != 1 || shared.type != p.type || shared.blocks != p.blocks ||
        shared.matrices[0].rows != p.matrices[0].rows || shared.matrices[0].bias || shared.gate_bias) {
        return 0;
    }
    const auto spoils = [&](const ggml_tensor * tensor) { return ternary_overlap(match.glu, tensor); };
    if (spoils(routed.glu) || spoils(routed.input()) || spoils(routed.products[0].node->src[2])) {
        return 0;
    }
    return ternary_launch_decode(ctx, p, &shared) ? match.end - routed.begin : 0;
}

int ternary_fuse_products(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, const int first) {
    const ternary_match match(graph, first);

    ternary_product p;
    if (match.count == 0 || !ternary_is_safe(graph, match) || !ternary_describe(p, match)) {
        return 0;
    }

    // Unfused, a few tokens can still take the decode kernel, and that is the quicker way.
    if (p.overwrites_x && p.tokens * p.channels <= TERNARY_FEW_COLUMNS) {
        return 0;
    }
    p.follows_product = ternary_follows_product(graph, first);
    if (const int nodes = ternary_fuse_shared_expert(ctx, graph, match, p)) {
        return nodes;
    }
    return ternary_launch(ctx, p) ? match.end - first : 0;
}
