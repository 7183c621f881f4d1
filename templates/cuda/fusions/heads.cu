// The norms, RoPE, Hadamard transforms and cache writes between the products of Q, K and V and attention.

#include "../attention/heads-pattern.cuh"
#include "../fusion/fusion.cuh"

namespace ggml_ternary {

struct fused_heads : fusion {
    attention::heads_pattern pattern;

    static bool is_anchor(const ggml_tensor * node) { return attention::heads_pattern::is_anchor(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        if (!pattern.match(nodes, anchor)) {
            return false;
        }
        for (const attention::heads_chain & chain : pattern.chains) {
            // A warp reads its head before it writes it, so a result may take the place of its own input.
            const bool may_replace = !chain.is_cached() && ggml_are_same_shape(chain.input, chain.result);
            nodes.mark_output(chain.result, may_replace ? chain.input : nullptr);
        }
        return true;
    }

    bool launch(launch_queue & queue) const override {
        attention::qkv_desc qkv = {};
        std::transform(pattern.chains.begin(), pattern.chains.end(), qkv.heads, [](const auto & chain) { return chain.describe(); });
        attention::launch_heads(queue, qkv, pattern.chains.size(), pattern.chains[0].tokens);
        return true;
    }
};

extern const fusion_kind heads_fusion = kind_of<fused_heads>();

} // namespace ggml_ternary
