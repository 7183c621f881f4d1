// One token's gate and up of its routed experts, together with those of a shared expert of the same shape.

#include "../decode/launch.cuh"
#include "../fusion/fusion.cuh"
#include "../product/pattern.cuh"

namespace ggml_ternary {

struct shared_expert : fusion {
    product_pattern routed;
    product_pattern shared;

    static bool is_anchor(const ggml_tensor * node) { return node->op == GGML_OP_MUL_MAT_ID && is_ternary_product(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        const ggml_tensor * weights = anchor->src[0];
        const ggml_tensor * dense   = nodes.reader(anchor->src[1], GGML_OP_MUL_MAT, [&](const ggml_tensor * node) {
            return is_ternary_product(node) && is_reshape_of(node->src[1], anchor->src[1]) && node->src[0]->type == weights->type &&
                   node->src[0]->ne[0] == weights->ne[0] && node->src[0]->ne[1] == weights->ne[1];
        });
        if (!dense || !routed.match(nodes, anchor, false) || !routed.has_glu() || !shared.match(nodes, dense, false) || !shared.has_glu()) {
            return false;
        }
        nodes.mark_checked_by_launcher(nullptr); // either result could land on the input of both
        return true;
    }

    bool launch(launch_queue & queue) const override {
        product_desc experts;
        product_desc dense;
        return routed.describe(experts) && shared.describe(dense) && dense.tokens * dense.channels == 1 && !dense.has_bias() &&
               launch_decode(queue, experts, &dense);
    }
};

extern const fusion_kind shared_expert_fusion = kind_of<shared_expert>();

} // namespace ggml_ternary
