// Products that share an input, with the nodes before and after them.

#include "../fusion/fusion.cuh"
#include "../product/pattern.cuh"
#include "../tiles.cuh"

namespace ggml_ternary {

struct products : fusion {
    product_pattern pattern;

    static bool is_anchor(const ggml_tensor * node) { return is_ternary_product(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override { return pattern.match(nodes, anchor); }

    bool launch(launch_queue & queue) const override {
        product_desc p;
        if (!pattern.describe(p)) {
            return false;
        }
        // Unfused, a few tokens can still take the decode kernel, and that is the quicker way.
        const bool is_small = p.tokens * p.channels <= get_decode_tiles(loaded_arch()).max_tokens;
        return !(p.overwrites_x && is_small && !p.transform.is_present()) && launch_product(queue, p);
    }
};

extern const fusion_kind products_fusion = kind_of<products>();

} // namespace ggml_ternary
