#pragma once

// Which kernels take a batch.

#include "layer.cuh"

namespace ggml_ternary::delta_net {

// In a single launch every CTA reads all of x, one token after the other. For more tokens, a launch for the gates is quicker.
constexpr int MAX_TOKENS_IN_ONE_LAUNCH = 4;

// The most tokens of a sequence whose q, k and v fit into the shared memory of any GPU.
constexpr int MAX_STEP_TOKENS = 64;

// Several sequences need two launches, since one of them may start from the row to which another is stored.
static bool suits_one_launch(const layer_desc & layer) {
    return layer.sequences == 1 && layer.tokens <= MAX_TOKENS_IN_ONE_LAUNCH;
}

} // namespace ggml_ternary::delta_net
