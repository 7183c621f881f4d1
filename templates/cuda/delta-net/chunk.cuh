#pragma once

// The delta rule for a chunk of tokens at once (Yang et al., "Gated Delta Networks"). K, Q, V and U have a row for each token.
// With D[t][s] the decay from after token s to after token t, and S the state before the chunk:
//
//     solve  = (I + diag(beta) * strictly_lower(D o K K^T))^-1 * diag(beta)         o multiplies element by element
//     attend = lower(D o Q K^T)
//
//     U   = solve * (V - diag(from_start) K S^T)                                    each token's beta * (v - S k)
//     out = diag(from_start) Q S^T + attend * U
//     S   = from_start[last] * S + U^T diag(to_end) K
//
// ternary_delta_prepare computes what needs no state, for all chunks at once, and ternary_delta_scan walks through them.
// The operands of their products are halves, like the values in attention's cache. The state stays in floats.

#include "fragment.cuh"

namespace ggml_ternary::delta_net {

constexpr int CHUNK_TOKENS    = WARP_SIZE;
constexpr int CHUNK_FRAGMENTS = CHUNK_TOKENS / FRAGMENT_SIZE;
constexpr int HEAD_FRAGMENTS  = HEAD_SIZE / FRAGMENT_SIZE;

using head_tile  = half_tile<CHUNK_TOKENS, HEAD_SIZE>;
using value_tile = half_tile<CHUNK_TOKENS, CTA_ROWS>;

// What the value heads of one key head share. Tokens beyond the last are zero.
struct chunk_keys {
    head_tile q; // with the scale of the output
    head_tile k;

    // What rounding took from k. Where keys are nearly parallel, no later token corrects the state in the other directions,
    // so the errors of a rounded k would add up there. Only the state's update needs it.
    head_tile k_remainder;
};

struct chunk_gates {
    half_tile<CHUNK_TOKENS, 2 * CHUNK_TOKENS> solve_and_attend; // side by side

    float from_start[CHUNK_TOKENS]; // the decay from before the chunk to after each token
    float to_end[CHUNK_TOKENS];     // and from after each token to after the chunk
};

// The first `tokens` of each sequence, in scratch memory. Chunks count through all sequences.
struct chunk_buffers {
    int           tokens;
    int           chunks; // of each sequence
    chunk_keys *  keys;   // [chunk][key head]
    chunk_gates * gates;  // [chunk][value head]
    value_tile *  values; // [chunk][value head][half of the head]
};

} // namespace ggml_ternary::delta_net
