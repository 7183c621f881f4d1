// A gated delta net layer, from the ternary product that gives q, k and v to the result of the delta rule:
//
//     convolution's cache -+                            +-> RMS_NORM -> SCALE -> q -+
//                          +-> CONCAT -> SSM_CONV, SILU +-> RMS_NORM -> SCALE -> k -+
//     qkv, transposed -----+     |                      +----------------------> v -+-> GATED_DELTA_NET -> out
//                                +-> convolution's cache        gates, state cache -+         +-> state cache

#include "../delta-net/gate-pattern.cuh"
#include "../fusion/fusion.cuh"

namespace ggml_ternary {

using namespace delta_net;

class delta_net_layer : public fusion {
  public:
    static bool is_anchor(const ggml_tensor * node) { return node->op == GGML_OP_GATED_DELTA_NET; }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        rule = anchor;
        // The parameter is the number of slots for snapshots. The launch leaves those out of the result, so the caller must not want them.
        if (rule->flags & GGML_TENSOR_FLAG_OUTPUT || !nodes.claim(rule, { 6, params(0) })) {
            return false;
        }
        nodes.mark_output(rule);

        const ggml_tensor * v = rule->src[2];
        if (v->ne[3] > MAX_SEQUENCES || v->ne[1] * v->ne[2] * v->ne[3] > MAX_HEADS_IN_A_BATCH) {
            return false;
        }
        sizes.key_heads   = rule->src[0]->ne[1];
        sizes.value_heads = v->ne[1];
        sizes.tokens      = v->ne[2];
        sizes.sequences   = v->ne[3];

        return sizes.value_heads % sizes.key_heads == 0 && match_convolution(nodes) && match_heads(nodes) && match_conv_cache(nodes) &&
               match_delta_cache(nodes) && gates.match(nodes, rule->src[4], rule->src[3], sizes) &&
               conv_cache.slots() == delta_cache.slots() && conv_cache.storage() != delta_cache.storage();
    }

    bool launch(launch_queue & queue) const override {
        layer_desc layer   = sizes;
        layer.qkv          = (const float *) concat->src[1]->data;
        layer.conv_weights = (const float *) conv->src[1]->data;
        layer.out          = (float *) rule->data;
        layer.delta_copies = layer.out + output_floats(); // the result has room for a state of each sequence
        gates.describe(layer);
        if (!conv_cache.describe(layer.conv_cache, layer.sequences) || !delta_cache.describe(layer.delta_cache, layer.sequences)) {
            return false;
        }

        const void * vectors[] = { layer.qkv,
                                   layer.conv_weights,
                                   layer.out,
                                   layer.products.x,
                                   layer.products.beta_weights,
                                   layer.products.alpha_weights,
                                   layer.conv_cache.data,
                                   layer.delta_cache.data };
        return std::all_of(std::begin(vectors), std::end(vectors), [](const void * p) { return uintptr_t(p) % sizeof(float4) == 0; }) &&
               launch_layer(queue, layer);
    }

  private:
    static constexpr int64_t MAX_SEQUENCES        = 65535;   // a grid's second dimension
    static constexpr int64_t MAX_HEADS_IN_A_BATCH = 1 << 26; // so that counts of tokens and CTAs fit an int

    const ggml_tensor * rule   = nullptr;
    const ggml_tensor * silu   = nullptr;
    const ggml_tensor * conv   = nullptr;
    const ggml_tensor * concat = nullptr;
    layer_desc          sizes  = {}; // all that needs no address
    cache_pattern       conv_cache;
    cache_pattern       delta_cache;
    gate_pattern        gates;

    int64_t channels() const { return (2 * sizes.key_heads + sizes.value_heads) * HEAD_SIZE; }

    int64_t output_floats() const { return int64_t(sizes.sequences) * sizes.tokens * sizes.value_heads * HEAD_SIZE; }

    bool match_convolution(subgraph & nodes) {
        silu   = nodes.producer(rule->src[2], GGML_OP_UNARY);
        conv   = nodes.producer(silu ? silu->src[0] : nullptr, GGML_OP_SSM_CONV);
        concat = nodes.producer(conv ? conv->src[0] : nullptr, GGML_OP_CONCAT);
        if (!nodes.claim(concat, { 2 }) || !nodes.claim(conv, { 2 }) || !nodes.claim(silu, { 1, params(0) })) {
            return false;
        }
        const ggml_tensor * qkv    = concat->src[1];
        const int64_t       tokens = sizes.tokens;
        const int64_t       stride = qkv->nb[tokens > 1 ? 0 : 2] / sizeof(float);

        sizes.qkv_stride = stride;
        return product_behind(qkv) && ggml_get_unary_op(silu) == GGML_UNARY_OP_SILU && silu->src[0] == conv && conv->src[0] == concat &&
               is_constant(conv->src[1]) && has_packed_layout(conv->src[1], { CONV_TAPS, channels(), 1, 1 }) && stride % 4 == 0 &&
               stride <= INT_MAX && has_layout(qkv, { tokens, channels(), sizes.sequences, 1 }, { stride, 1, stride * tokens, 0 });
    }

    // Whether the view has these heads of the convolution's result.
    bool has_heads(const ggml_tensor * view, const int64_t first, const int64_t count) const {
        return without_views(view) == silu && starts_at(view, first * HEAD_SIZE) &&
               has_layout(view, { HEAD_SIZE, count, sizes.tokens, sizes.sequences },
                          { 1, HEAD_SIZE, channels(), channels() * sizes.tokens });
    }

    bool match_heads(subgraph & nodes) {
        for (const int operand : { 0, 1 }) { // q and k
            const ggml_tensor * scale = nodes.producer(rule->src[operand], GGML_OP_SCALE);
            const ggml_tensor * norm  = nodes.producer(scale ? scale->src[0] : nullptr, GGML_OP_RMS_NORM);
            if (!nodes.claim(norm, { 1, params(0) }) || !nodes.claim(scale, { 1, params(0) }) || rule->src[operand] != scale ||
                scale->src[0] != norm || !has_heads(norm->src[0], operand * sizes.key_heads, sizes.key_heads)) {
                return false;
            }
            // Together the two nodes must give vectors of length 1.
            const float epsilon = ggml_get_op_params_f32(norm, 0) * HEAD_SIZE;
            if (ggml_get_op_params_f32(scale, 0) != 1.0f / sqrtf(HEAD_SIZE) || (operand == 1 && epsilon != sizes.norm_epsilon)) {
                return false;
            }
            sizes.norm_epsilon = epsilon;
        }
        return has_heads(rule->src[2], 2 * sizes.key_heads, sizes.value_heads);
    }

    bool match_conv_cache(subgraph & nodes) {
        const int64_t columns   = CONV_HISTORY + sizes.tokens;
        const int64_t sequences = sizes.sequences;
        if (!has_packed_layout(concat->src[0], { CONV_HISTORY, channels(), sequences, 1 }) ||
            !conv_cache.match_load(nodes, concat->src[0], sequences)) {
            return false;
        }
        if (const ggml_tensor * copy = nodes.reader(concat, GGML_OP_CPY)) {
            const ggml_tensor * last = copy->src[0];
            return without_views(last) == concat && starts_at(last, sizes.tokens) &&
                   has_layout(last, { CONV_HISTORY, channels(), sequences, 1 }, { 1, columns, columns * channels(), 0 }) &&
                   conv_cache.match_copy(nodes, copy, sequences);
        }
        const ggml_tensor * scatter = nodes.reader(concat, GGML_OP_SET_ROWS);
        const ggml_tensor * windows = scatter ? scatter->src[0] : nullptr;
        const int64_t       slots   = scatter ? windows->ne[1] : 0;
        return scatter && without_views(windows) == concat && slots <= sizes.tokens && starts_at(windows, sizes.tokens - slots + 1) &&
               has_layout(windows, { CONV_HISTORY, slots, channels(), sequences }, { 1, 1, columns, columns * channels() }) &&
               conv_cache.match_scatter(nodes, scatter, sequences);
    }

    bool match_delta_cache(subgraph & nodes) {
        if (!has_packed_layout(rule->src[5], { HEAD_SIZE, HEAD_SIZE, sizes.value_heads, sizes.sequences }) ||
            !delta_cache.match_load(nodes, rule->src[5], sizes.sequences)) {
            return false;
        }
        // The result holds the output and then the new states. Those go straight to the cache, as in llama.cpp's own fusion.
        const ggml_tensor * copy = nodes.reader(rule, GGML_OP_CPY, [&](const ggml_tensor * node) {
            return without_views(node->src[0]) == rule && starts_at(node->src[0], output_floats());
        });
        return copy && ggml_is_contiguous(copy->src[0]) && nodes.has_one_reader(copy->src[0]) &&
               delta_cache.match_copy(nodes, copy, sizes.sequences) &&
               delta_cache.slots() <= std::min(sizes.tokens, ggml_get_op_params_i32(rule, 0));
    }
};

extern const fusion_kind delta_net_fusion = kind_of<delta_net_layer>();

} // namespace ggml_ternary
