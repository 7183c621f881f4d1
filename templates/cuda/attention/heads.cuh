#pragma once

// What happens to the heads of Q, K and V between their products and attention: a norm, RoPE, and the write to the cache.

#include "../product/pipeline.cuh"
#include "../product/product.cuh"

namespace ggml_ternary {

constexpr int MAX_HEAD_SIZE = 256;
constexpr int QKV           = 3;

struct rope_desc {
    const int32_t * positions;    // or null, for no rotation
    const float *   freq_factors; // or null; constant
    int             pairs;        // that are rotated
    bool            neox;         // which pairs the two halves instead of neighbours
    float           theta_scale;
    float           freq_scale;
    float           magnitude;

    // YaRN leaves the first pairs their own frequency, and blends over to the scaled one.
    float ext_factor;
    float ramp_begin;
    float ramp_slope;

    // Multi-section RoPE has four positions for each token, in rows of `tokens`. A section is a number of pairs.
    int  sections[GGML_MROPE_SECTIONS]; // all 0 for one position
    bool interleaved;
    int  tokens;

    // Which of the token's positions turns the pair.
    __device__ int section_of(const int pair) const {
        const auto [time, height, width, extra] = sections;

        const int period = time + height + width + extra;
        if (period == 0) {
            return 0;
        }
        const int place = pair % period;
        if (interleaved) {
            const int turn = place % 3;
            return place < 3 * (turn == 0 ? time : turn == 1 ? height : width) ? turn : 3;
        }
        return (place >= time) + (place >= time + height) + (place >= time + height + width);
    }

    // For each position.
    __device__ float angle(const int pair) const {
        const float own = ext_factor * (1.0f - __saturatef((pair - ramp_begin) * ramp_slope));
        return powf(theta_scale, pair) / (freq_factors ? freq_factors[pair] : 1.0f) * (freq_scale * (1.0f - own) + own);
    }
};

// The heads of one of Q, K and V.
struct heads_desc {
    const float * x;
    int64_t       head_stride;
    int64_t       token_stride;
    int           size;
    int           count; // 0 if these heads are absent

    const float * norm_weights; // or null, for no norm; constant
    float         norm_eps;
    rope_desc     rope;

    // With `cells`, a token's heads are that row of an F16 cache. Without, they are its own row of floats.
    void *          dst;
    const int64_t * cells;
    int64_t         dst_stride;
};

// A warp's work on one head. A kernel that waits for the previous one does so after the constructor, which reads only constants.
template <int max_size>
class head_transform {
    static constexpr int rounds = max_size / (2 * WARP_SIZE);

    const float *   values;
    const int32_t * position;
    float           mean_factor; // 0 for no norm
    float           norm_eps;

    // Of the lane's pairs. One that is not rotated has no angle, and one beyond the head's end a negative index.
    int2   indices[rounds];
    float2 weights[rounds];
    float  angles[rounds];
    float  magnitudes[rounds];
    int    position_offsets[rounds];

  public:
    __device__ __forceinline__ head_transform(const heads_desc & heads, const int token, const int head)
        : values(heads.x + token * heads.token_stride + head * heads.head_stride),
          position(heads.rope.positions ? heads.rope.positions + token : nullptr),
          mean_factor(heads.norm_weights ? 1.0f / heads.size : 0.0f), norm_eps(heads.norm_eps) {
#pragma unroll
        for (int i = 0; i < rounds; ++i) {
            const int  pair    = i * WARP_SIZE + threadIdx.x % WARP_SIZE;
            const bool rotated = pair < heads.rope.pairs;
            const bool present = 2 * pair < heads.size;

            indices[i] = heads.rope.neox && rotated ? int2{ pair, pair + heads.rope.pairs } : int2{ present ? 2 * pair : -1, 2 * pair + 1 };
            weights[i] = heads.norm_weights && present ? float2{ heads.norm_weights[indices[i].x], heads.norm_weights[indices[i].y] }
                                                       : float2{ 1.0f, 1.0f };
            angles[i]  = rotated ? heads.rope.angle(pair) : 0.0f;
            magnitudes[i]       = rotated ? heads.rope.magnitude : 1.0f;
            position_offsets[i] = heads.rope.section_of(pair) * heads.rope.tokens;
        }
    }

    // On to another head of the same token.
    __device__ __forceinline__ void advance(const int64_t floats) { values += floats; }

    // Calls store(index, value) for each value. The warp has read them all before it stores the first.
    template <typename F>
    __device__ __forceinline__ void transform(const F store) const {
        float2 pairs[rounds];
        float  positions[rounds];
        float  squares = 0.0f;
#pragma unroll
        for (int i = 0; i < rounds; ++i) {
            pairs[i]     = indices[i].x >= 0 ? float2{ values[indices[i].x], values[indices[i].y] } : float2{};
            positions[i] = position ? position[position_offsets[i]] : 0;
            squares += pairs[i].x * pairs[i].x + pairs[i].y * pairs[i].y;
        }
        const float factor = mean_factor > 0.0f ? rsqrtf(warp_reduce_sum(squares) * mean_factor + norm_eps) : 1.0f;
        __syncwarp();

#pragma unroll
        for (int i = 0; i < rounds; ++i) {
            const float2 turn  = { cosf(positions[i] * angles[i]) * magnitudes[i], sinf(positions[i] * angles[i]) * magnitudes[i] };
            const float2 value = { pairs[i].x * weights[i].x * factor, pairs[i].y * weights[i].y * factor };
            if (indices[i].x >= 0) {
                store(indices[i].x, value.x * turn.x - value.y * turn.y);
                store(indices[i].y, value.x * turn.y + value.y * turn.x);
            }
        }
    }
};

struct qkv_desc {
    heads_desc heads[QKV];
};

} // namespace ggml_ternary
