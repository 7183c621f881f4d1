#pragma once

// The sizes that the attention kernels and their launcher share. kernel.cuh has the drawings.

#include "../ptx/copy.cuh"
#include "attention.cuh"

namespace ggml_ternary::attention {

constexpr int TILE_CELLS       = 16; // the m of mma.sync
constexpr int MAX_QUERIES      = 8;  // of a CTA; the n of mma.sync
constexpr int MAX_FRESH_TOKENS = 3;  // whose K and V a CTA can compute for itself
constexpr int MAX_CLUSTER_CTAS = 8;

// ternary_merge_splits gives a pair of values up to half a warp.
constexpr int SPLITS_PER_LANE = 4;
constexpr int MAX_SPLITS      = SPLITS_PER_LANE * WARP_SIZE / 2;

// `size` is the head size rounded up to 64, 128 or 256. Shorter heads are filled up with zeros.
template <int size>
struct cta_shape {
    // A CTA is to fit on an SM beside one of the decode kernel, so that PDL can overlap the two.
    static constexpr int warps         = size <= 128 ? 8 : 4;
    static constexpr int threads       = warps * WARP_SIZE;
    static constexpr int max_registers = 112 * 8 / warps;

    // An odd number of chunks spreads the eight rows of an ldmatrix over all banks.
    static constexpr int pitch      = size * sizeof(half) + CP_ASYNC_BYTES;
    static constexpr int tile_bytes = TILE_CELLS * pitch;

    static_assert(size % SPAN == 0 && pitch / CP_ASYNC_BYTES % 2 == 1);
};

// The start of the dynamic shared memory.
template <int size>
struct alignas(16) shared_heads {
    // F16: the CTA's queries, and right after them K and V of each fresh token.
    char heads[MAX_QUERIES + 2 * MAX_FRESH_TOKENS][cta_shape<size>::pitch];

    int fresh_rows[MAX_FRESH_TOKENS][2];
    int first_dst_pairs[MAX_QUERIES];
};

// What a warp leaves at the start of its stage when it has seen all its cells.
template <int size>
struct warp_sums {
    float  weighted[MAX_QUERIES][size + 4]; // the padding gives each lane a bank of its own
    float2 weights[MAX_QUERIES];            // the highest score, and the sum of the weights

    static_assert(sizeof(weighted) + sizeof(weights) <= cta_shape<size>::tile_bytes);
};

// Where the copies of K or V go.
struct copy_layout {
    int offset; // in a warp's stage
    int pitch;
};

struct partial_softmax;

struct launch_layout {
    int         cta_queries;  // the last CTA of a head may have fewer
    int         query_groups; // CTAs that it takes for the queries of one head of K and V
    int         fresh_tokens; // all of them; or 0, if an earlier launch has written K and V to the cache
    int         stage_bytes;
    copy_layout copies[2];

    partial_softmax * parts; // [pair of dst][split], for ternary_merge_splits; or null
};

} // namespace ggml_ternary::attention
