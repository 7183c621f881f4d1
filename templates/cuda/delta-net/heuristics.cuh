#pragma once

// Which kernels take a batch.

#include "layer.cuh"

#include <algorithm>

namespace ggml_ternary::delta_net {

// In a single launch every CTA reads all of x. For more tokens, a launch for the gates is quicker.
constexpr int MAX_TOKENS_IN_ONE_LAUNCH = 4;

// Up to here, steps cost less than a chunk: while the GPU holds all sequences at once, and when they have to take turns.
constexpr int MAX_STEPS_AT_ONCE  = 14;
constexpr int MAX_STEPS_IN_TURNS = 8;

constexpr int STEP_CTAS_PER_SM = 2;

// How many sequences the GPU takes at once in ternary_delta_step.
static int sequences_at_once(const layer_desc & layer, const int sms) {
    return ceil_div(STEP_CTAS_PER_SM * sms, layer.value_heads * CTAS_PER_HEAD);
}

// Several sequences need two launches, since one of them may start from the row to which another is stored. So does a new one.
static bool suits_one_launch(const layer_desc & layer) {
    return layer.sequences == 1 && layer.tokens <= MAX_TOKENS_IN_ONE_LAUNCH && layer.conv_cache.zero_row == NO_ROW &&
           layer.delta_cache.zero_row == NO_ROW;
}

// How many of each sequence's first tokens go in chunks. Those give only the last state, so tokens with snapshots take steps.
static int tokens_in_chunks(const layer_desc & layer, const int sms) {
    const int max_steps         = layer.sequences <= sequences_at_once(layer, sms) ? MAX_STEPS_AT_ONCE : MAX_STEPS_IN_TURNS;
    const int without_snapshots = layer.tokens - (layer.delta_cache.slots - 1);
    return without_snapshots > max_steps ? without_snapshots : 0;
}

// With PDL, the CTAs of ternary_delta_scan go to the first SMs that have room, and two on one SM take twice as long.
// If there is an SM for each, they ask for so much shared memory that no second one fits.
static size_t scan_shared_bytes(const layer_desc & layer, const size_t needed, const int sms, const size_t max_shared_bytes) {
    const bool has_sm_for_each = layer.sequences * layer.value_heads * CTAS_PER_HEAD <= sms;
    return has_sm_for_each ? std::max(needed, max_shared_bytes / 2 + 1024) : needed;
}

} // namespace ggml_ternary::delta_net
