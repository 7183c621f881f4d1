// The nodes that choose a token's experts, if those are ternary:
//
//   [[RMS_NORM, MUL] -> MUL_MAT] -> SOFT_MAX or SIGMOID -> [ADD bias] -> ARGSORT -> GET_ROWS -> [SUM_ROWS, CLAMP, DIV] -> [SCALE]

#include "../fusion/fusion.cuh"
#include "../fusion/norm-pattern.cuh"
#include "../moe/router.cuh"

namespace ggml_ternary {

class router : public fusion {
    // Each token reads the router's matrix anew, so a larger batch leaves that product to llama.cpp.
    static constexpr int max_product_tokens = 8;

    const ggml_tensor * norm       = nullptr;
    const ggml_tensor * normalized = nullptr;
    const ggml_tensor * product    = nullptr;
    const ggml_tensor * scores     = nullptr;
    const ggml_tensor * bias       = nullptr;
    const ggml_tensor * ids        = nullptr; // the view of the best experts
    const ggml_tensor * clamp      = nullptr;
    const ggml_tensor * scale      = nullptr;
    const ggml_tensor * weights    = nullptr;

    static bool is_float_matrix(const ggml_tensor * tensor) {
        return tensor->type == GGML_TYPE_F32 && ggml_is_matrix(tensor) && ggml_is_contiguous(tensor);
    }

    bool match_scores(subgraph & nodes, const ggml_tensor * sorted) {
        const ggml_tensor * sum = nodes.producer(sorted, GGML_OP_ADD);
        if (sum == sorted && is_constant_vector(sum->src[1], sum->ne[0]) && nodes.claim(sum, { 2 })) {
            bias   = sum->src[1];
            sorted = sum->src[0];
        }
        scores = sorted;
        if (!is_float_matrix(scores) || !scores->src[0] || !is_float_matrix(scores->src[0]) || scores->ne[0] > moe::MAX_EXPERTS) {
            return false;
        }
        const bool is_plain_softmax = scores->op == GGML_OP_SOFT_MAX && ggml_get_op_params_f32(scores, 0) == 1.0f;
        const bool is_sigmoid       = scores->op == GGML_OP_UNARY && ggml_get_unary_op(scores) == GGML_UNARY_OP_SIGMOID;
        return (is_plain_softmax || is_sigmoid) && nodes.claim(scores, { 1, params(0) });
    }

    bool match_weights(subgraph & nodes) {
        weights = nodes.reader(scores, GGML_OP_GET_ROWS, [&](const ggml_tensor * node) {
            return node->src[1] == ids && node->ne[0] == 1 && is_reshape_of(node->src[0], scores);
        });
        if (!nodes.claim(weights, { 2 })) {
            return false;
        }
        nodes.attempt([&] {
            const ggml_tensor * sum      = nodes.reader(weights, GGML_OP_SUM_ROWS);
            const ggml_tensor * bounded  = nodes.reader(sum, GGML_OP_CLAMP);
            const ggml_tensor * quotient = nodes.reader(bounded, GGML_OP_DIV);
            if (!quotient || !is_reshape_of(sum->src[0], weights) || sum->src[0]->ne[0] != ids->ne[0] || quotient->src[0] != sum->src[0] ||
                quotient->src[1] != bounded || ggml_get_op_params_f32(bounded, 1) != INFINITY || !nodes.claim(sum, { 1 }) ||
                !nodes.claim(bounded, { 1, params(0, 1) }) || !nodes.claim(quotient, { 2 })) {
                return false;
            }
            clamp   = bounded;
            weights = quotient;
            return true;
        });
        const ggml_tensor * scaled = nodes.reader(weights, GGML_OP_SCALE);
        if (scaled && is_reshape_of(scaled->src[0], weights) && nodes.claim(scaled, { 1, params(0) })) {
            scale = weights = scaled;
        }
        return true;
    }

    void match_product(subgraph & nodes) {
        nodes.attempt([&] {
            const ggml_tensor * node = nodes.producer(scores->src[0], GGML_OP_MUL_MAT);
            if (node != scores->src[0] || !is_constant(node->src[0]) || !is_float_matrix(node->src[0]) || !is_float_matrix(node->src[1]) ||
                node->src[0]->ne[0] % 4 != 0 || !nodes.claim(node, { 2, params(0) }) || nodes.is_read_outside(node)) {
                return false;
            }
            product = node;
            return true;
        });
        nodes.attempt([&] {
            const ggml_tensor * x     = product ? product->src[1] : nullptr;
            const ggml_tensor * found = x ? claim_weighted_norm(nodes, x, x->ne[0]) : nullptr;
            if (!found || !is_float_matrix(found->src[0]->src[0])) {
                return false;
            }
            normalized = found;
            norm       = found->src[0];
            nodes.mark_output(normalized);
            return true;
        });
    }

    bool launch_product(launch_queue & queue, moe::top_k_desc & t) const {
        moe::router_desc r;
        r.x            = (const float4 *) (norm ? norm->src[0] : product->src[1])->data;
        r.rows         = (const float4 *) product->src[0]->data;
        r.norm_weights = norm ? (const float4 *) normalized->src[1]->data : nullptr;
        r.norm_eps     = norm ? ggml_get_op_params_f32(norm, 0) : 0.0f;
        r.row_vectors  = product->src[0]->ne[0] / 4;
        r.normalized   = norm ? (float4 *) normalized->data : nullptr;

        const uintptr_t addresses = uintptr_t(r.x) | uintptr_t(r.rows) | uintptr_t(r.norm_weights) | uintptr_t(r.normalized);
        if (t.tokens > max_product_tokens || addresses % sizeof(float4) != 0) {
            return false;
        }
        t.logits = r.logits = queue.scratch<float>(t.tokens * t.experts);
        allow_max_shared_memory<moe::ternary_router>(queue.ctx.device);
        queue.launch(moe::ternary_router, dim3(t.experts, t.tokens), moe::ROUTER_THREADS, 0, r);
        return true;
    }

    template <int count = 2>
    static void launch_top_k(launch_queue & queue, const moe::top_k_desc & t) {
        if constexpr (count * WARP_SIZE < moe::MAX_EXPERTS) {
            if (t.experts > count * WARP_SIZE) {
                return launch_top_k<2 * count>(queue, t);
            }
        }
        allow_max_shared_memory<moe::ternary_top_k<count>>(queue.ctx.device);
        queue.launch(moe::ternary_top_k<count>, ceil_div(t.tokens, moe::TOP_K_TOKENS), std::min(t.tokens, moe::TOP_K_TOKENS) * WARP_SIZE, 0,
                     t);
    }

  public:
    static bool is_anchor(const ggml_tensor * node) { return node->op == GGML_OP_ARGSORT; }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        // Only the best experts are written, so nothing may see the others.
        const ggml_tensor * experts = nodes.reader(anchor, GGML_OP_MUL_MAT_ID, is_ternary_product);

        ids = experts ? experts->src[2] : nullptr;
        if (!ids || ids->op != GGML_OP_VIEW || ids->src[0] != anchor || ids->view_offs != 0 || ids->nb[1] != anchor->nb[1] ||
            ids->ne[1] != anchor->ne[1] || ids->ne[0] > WARP_SIZE || !nodes.has_one_reader(anchor) ||
            ggml_get_op_params_i32(anchor, 0) != GGML_SORT_ORDER_DESC || !nodes.claim(anchor, { 1, params(0) }) ||
            !match_scores(nodes, anchor->src[0]) || !match_weights(nodes)) {
            return false;
        }
        nodes.mark_output(anchor);
        nodes.mark_output(weights);
        match_product(nodes);
        return true;
    }

    bool launch(launch_queue & queue) const override {
        moe::top_k_desc t;
        t.logits         = (const float *) scores->src[0]->data;
        t.selection_bias = bias ? (const float *) bias->data : nullptr;
        t.experts        = scores->ne[0];
        t.used           = ids->ne[0];
        t.tokens         = scores->ne[1];
        t.is_softmax     = scores->op == GGML_OP_SOFT_MAX;
        t.normalizes     = clamp != nullptr;
        t.least_sum      = clamp ? ggml_get_op_params_f32(clamp, 0) : 0.0f;
        t.scale          = scale ? ggml_get_op_params_f32(scale, 0) : 1.0f;
        t.ids            = (int32_t *) ids->data;
        t.weights        = (float *) weights->data;
        if (product && !launch_product(queue, t)) {
            return false;
        }
        launch_top_k(queue, t);
        return true;
    }
};

extern const fusion_kind router_fusion = kind_of<router>();

} // namespace ggml_ternary
