#pragma once

// Attention for a few new tokens of each sequence, as the kernels see it. The words are llama.cpp's:
//
//   slice   the tokens that attend to the same cells, usually those of one sequence
//   cell    a place in a slice's mask, and the K and V that belong to it
//   row     where the cache stores a cell, with all its heads

#include "heads.cuh"

namespace ggml_ternary::attention {

// The rows that attention sees, numbered as the cache writes number them.
struct cache_view {
    int first_row;
    int rows;         // for each slice
    int slice_stride; // 0 if the slices share their rows

    bool operator==(const cache_view & other) const {
        return first_row == other.first_row && rows == other.rows && slice_stride == other.slice_stride;
    }
};

struct attention_desc {
    heads_desc heads[QKV];
    cache_view view; // of K and of V

    int heads_per_kv;
    int slices;
    int slice_tokens;
    int cells; // of each slice; llama.cpp pads them to whole tiles

    const uint16_t * mask; // F16, added to the scores. -inf hides a cell
    int64_t          mask_token_stride;
    int64_t          mask_slice_stride;
    const int32_t *  cell_lists; // [slice][cell]: its row within the view; or null, if that is the cell's own number

    float    scale;
    bool     unrotates; // the result gets a Hadamard transform of order SPAN
    float2 * dst;       // [token][head][pair of values]

    __host__ __device__ const heads_desc & q() const { return heads[0]; }

    // Side 0 is K, and side 1 is V.
    __host__ __device__ const heads_desc & kv(const int side) const { return heads[1 + side]; }

    int tokens() const { return slices * slice_tokens; }

    // The heads of Q, of all of a slice's tokens, that share a head of K and V.
    __host__ __device__ int queries() const { return slice_tokens * heads_per_kv; }

    bool is_quantized() const { return kv(0).is_quantized() || kv(1).is_quantized(); }
};

// False, with nothing launched, if llama.cpp's kernels suit better.
bool launch_attention(launch_queue & queue, const attention_desc & a);

} // namespace ggml_ternary::attention
