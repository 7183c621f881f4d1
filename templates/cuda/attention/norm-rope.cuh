#pragma once

// The norm and RoPE of one head, by one warp. A lane holds the two values that RoPE mixes, so only the norm needs shuffles.

#include "../ptx/warp.cuh"
#include "heads.cuh"

namespace ggml_ternary::attention {

// The constructor reads only constants, so a kernel runs it before its PDL wait.
template <int max_size>
class norm_rope {
    static_assert(max_size % SPAN == 0 && max_size <= MAX_HEAD_SIZE);

    static constexpr int spans = max_size / SPAN;

    const float *   values;
    const int32_t * token_positions;
    float           mean_factor; // 0 for no norm
    float           norm_eps;

    // For each of the lane's pairs. One that is not rotated has frequency 0, and one beyond the head's end a negative index.
    int2   indices[spans];
    float2 weights[spans];
    float  frequencies[spans];
    float  magnitudes[spans];
    int    position_offsets[spans];

    float2  pairs[spans];
    int32_t positions[spans];

  public:
    __device__ __forceinline__ norm_rope(const heads_desc & heads, const int token, const int head)
        : values((const float *) keep_in_register((const char *) (heads.x + token * heads.token_stride + head * heads.head_stride))),
          token_positions(heads.rope.positions ? heads.rope.positions + token : nullptr),
          mean_factor(heads.norm_weights ? 1.0f / heads.size : 0.0f), norm_eps(heads.norm_eps) {
#pragma unroll
        for (int i = 0; i < spans; ++i) {
            const int  pair    = i * WARP_SIZE + threadIdx.x % WARP_SIZE;
            const bool rotated = pair < heads.rope.pairs;
            const bool present = 2 * pair < heads.size;

            indices[i] = heads.rope.neox && rotated ? int2{ pair, pair + heads.rope.pairs } : int2{ present ? 2 * pair : -1, 2 * pair + 1 };
            weights[i] = heads.norm_weights && present ? float2{ heads.norm_weights[indices[i].x], heads.norm_weights[indices[i].y] }
                                                       : float2{ 1.0f, 1.0f };

            frequencies[i]      = rotated ? heads.rope.frequency(pair) : 0.0f;
            magnitudes[i]       = rotated ? heads.rope.magnitude : 1.0f;
            position_offsets[i] = rotated ? heads.rope.section_of(pair) * heads.rope.tokens : 0;
        }
    }

    // Moves on to another head of the same token.
    __device__ __forceinline__ void advance(const int64_t floats) { values += floats; }

    // Only starts the loads, so that the caller can start others before it needs these.
    __device__ __forceinline__ void load() {
#pragma unroll
        for (int i = 0; i < spans; ++i) {
            pairs[i]     = indices[i].x >= 0 ? float2{ values[indices[i].x], values[indices[i].y] } : float2{};
            positions[i] = token_positions ? token_positions[position_offsets[i]] : 0;
        }
    }

    // Calls store(index, value) for each value. The warp has read them all before it stores the first.
    template <typename F>
    __device__ __forceinline__ void apply(const F store) const {
        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < spans; ++i) {
            squares += pairs[i].x * pairs[i].x + pairs[i].y * pairs[i].y;
        }
        const float factor = mean_factor > 0.0f ? rsqrtf(warp_reduce_sum(squares) * mean_factor + norm_eps) : 1.0f;
        __syncwarp();

#pragma unroll
        for (int i = 0; i < spans; ++i) {
            const float  angle = positions[i] * frequencies[i];
            const float2 turn  = { cosf(angle) * magnitudes[i], sinf(angle) * magnitudes[i] };
            const float2 value = { pairs[i].x * weights[i].x * factor, pairs[i].y * weights[i].y * factor };
            if (indices[i].x >= 0) {
                store(indices[i].x, value.x * turn.x - value.y * turn.y);
                store(indices[i].y, value.x * turn.y + value.y * turn.x);
            }
        }
    }
};

} // namespace ggml_ternary::attention
