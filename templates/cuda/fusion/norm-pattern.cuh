#pragma once

// A part that several patterns have: RMS_NORM, and a MUL by constant weights.

#include "subgraph.cuh"

namespace ggml_ternary {

// Claims the two nodes of which `tensor` is the result or a reshape, if the norm is over `length` values. Returns the MUL or null.
// Call it within subgraph::attempt.
static inline const ggml_tensor * claim_weighted_norm(subgraph & nodes, const ggml_tensor * tensor, const int64_t length) {
    const ggml_tensor * product = nodes.producer(tensor, GGML_OP_MUL);
    const ggml_tensor * norm    = product ? nodes.producer(product->src[0], GGML_OP_RMS_NORM) : nullptr;

    const bool matches = norm && norm == product->src[0] && is_reshape_of(tensor, product) && norm->ne[0] == length &&
                         is_constant_vector(product->src[1], length) && nodes.claim(product, { 2 }) &&
                         nodes.claim(norm, { 1, params(0) }) && !nodes.is_read_outside(norm);
    return matches ? product : nullptr;
}

} // namespace ggml_ternary
