#pragma once

// The gates of a delta net layer:
//
//     x -+-> MUL_MAT -> SIGMOID                                   beta
//        +-> MUL_MAT -> ADD bias -> SOFTPLUS -> MUL rate          the logarithm of the decay
//
// The two products may be views of one. If they are not plain products of float weights, they keep their launches.

#include "cache-pattern.cuh"
#include "launch.cuh"

namespace ggml_ternary::delta_net {

class gate_pattern {
  public:
    // `layer` has its sizes.
    bool match(subgraph & nodes, const ggml_tensor * beta, const ggml_tensor * log_decay, const layer_desc & layer) {
        const ggml_tensor * sigmoid  = nodes.producer(beta, GGML_OP_UNARY);
        scaling                      = nodes.producer(log_decay, GGML_OP_MUL);
        const ggml_tensor * softplus = nodes.producer(scaling ? scaling->src[0] : nullptr, GGML_OP_UNARY);
        biasing                      = nodes.producer(softplus ? softplus->src[0] : nullptr, GGML_OP_ADD);
        if (!nodes.claim(sigmoid, { 1, params(0) }) || !nodes.claim(biasing, { 2 }) || !nodes.claim(softplus, { 1, params(0) }) ||
            !nodes.claim(scaling, { 2 })) {
            return false;
        }
        beta_sums  = sigmoid->src[0];
        alpha_sums = biasing->src[0];

        const int64_t heads = layer.value_heads, tokens = layer.tokens, sequences = layer.sequences;
        token_stride = alpha_sums->nb[tokens > 1 ? 1 : 2] / sizeof(float);

        const bool found = ggml_get_unary_op(sigmoid) == GGML_UNARY_OP_SIGMOID && ggml_get_unary_op(softplus) == GGML_UNARY_OP_SOFTPLUS &&
                           is_reshape_of(beta, sigmoid) && is_reshape_of(log_decay, scaling) && scaling->src[0] == softplus &&
                           softplus->src[0] == biasing && has_packed_layout(beta, { 1, heads, tokens, sequences }) &&
                           has_packed_layout(log_decay, { 1, heads, tokens, sequences }) && is_constant_vector(biasing->src[1], heads) &&
                           is_constant_vector(scaling->src[1], heads) &&
                           has_layout(beta_sums, { 1, heads, tokens, sequences }, { 0, 1, token_stride, token_stride * tokens }) &&
                           has_layout(alpha_sums, { heads, tokens, sequences, 1 }, { 1, token_stride, token_stride * tokens, 0 });
        has_products     = found && nodes.attempt([&] { return match_products(nodes, heads, tokens * sequences); });
        return found;
    }

    void describe(layer_desc & layer) const {
        layer.alpha_bias = (const float *) biasing->src[1]->data;
        layer.decay_rate = (const float *) scaling->src[1]->data;
        if (has_products) {
            const ggml_tensor * product = without_views(beta_sums);

            layer.products.x             = (const float *) product->src[1]->data;
            layer.products.beta_weights  = first_weights(beta_sums);
            layer.products.alpha_weights = first_weights(alpha_sums);
            layer.products.type          = product->src[0]->type;
            layer.products.width         = product->src[0]->ne[0];
        } else {
            layer.sums.beta         = (const float *) beta_sums->data;
            layer.sums.alpha        = (const float *) alpha_sums->data;
            layer.sums.slices       = 1;
            layer.sums.head_stride  = 1;
            layer.sums.token_stride = token_stride;
        }
    }

  private:
    const ggml_tensor * scaling      = nullptr;
    const ggml_tensor * biasing      = nullptr;
    const ggml_tensor * beta_sums    = nullptr;
    const ggml_tensor * alpha_sums   = nullptr;
    int64_t             token_stride = 0;
    bool                has_products = false;

    static int64_t first_row(const ggml_tensor * sums) { return sums->view_offs / sizeof(float); }

    static const char * first_weights(const ggml_tensor * sums) {
        const ggml_tensor * weights = without_views(sums)->src[0];
        return (const char *) weights->data + first_row(sums) * weights->nb[1];
    }

    bool match_products(subgraph & nodes, const int64_t heads, const int64_t tokens) const {
        const ggml_tensor * beta  = nodes.producer(beta_sums, GGML_OP_MUL_MAT);
        const ggml_tensor * alpha = nodes.producer(alpha_sums, GGML_OP_MUL_MAT);
        // The two parameters ask for a precision. The kernels add in floats, from operands no coarser than those of cuBLAS.
        constexpr understood product = { 2, params(0, 3) };
        if (!nodes.claim(beta, product) || (alpha != beta && !nodes.claim(alpha, product))) {
            return false;
        }
        const ggml_tensor * x    = beta->src[1];
        const ggml_type     type = beta->src[0]->type;

        const auto suits = [&](const ggml_tensor * sums) {
            const ggml_tensor * node    = without_views(sums);
            const ggml_tensor * weights = node->src[0];
            return node->src[1] == x && weights->type == type && is_constant(weights) && ggml_is_matrix(weights) &&
                   ggml_is_contiguous(weights) && ggml_nbytes(weights) <= INT_MAX && first_row(sums) + heads <= weights->ne[1] &&
                   (tokens == 1 || token_stride == weights->ne[1]) && !nodes.is_read_outside(node);
        };
        return (type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16) && x->type == GGML_TYPE_F32 &&
               ggml_is_contiguous(x) && ggml_nrows(x) == tokens && x->ne[0] % GATE_WIDTH_STEP == 0 && suits(beta_sums) && suits(alpha_sums);
    }
};

} // namespace ggml_ternary::delta_net
