#pragma once

// What happens to the heads of Q, K and V between their products and attention. Each part is optional:
//
//   product -> RMS norm with weights -> RoPE -> Hadamard transform -> write to the cache, perhaps quantized

#include "../launch.cuh"

namespace ggml_ternary::attention {

constexpr int MAX_HEAD_SIZE = 256;
constexpr int QKV           = 3;

// A warp holds a head in spans of so many values, a pair in each lane.
constexpr int SPAN = 2 * WARP_SIZE;

struct rope_desc {
    const int32_t * positions;    // or null, for no RoPE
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
        const int time = sections[0], height = sections[1], width = sections[2];

        const int period = time + height + width + sections[3];
        if (period == 0) {
            return 0;
        }
        const int place = pair % period;
        if (interleaved) {
            const int section = place % 3;
            return place < 3 * (section == 0 ? time : section == 1 ? height : width) ? section : 3;
        }
        return (place >= time) + (place >= time + height) + (place >= time + height + width);
    }

    // The pair's angle at position 1.
    __device__ float frequency(const int pair) const {
        const float own = ext_factor * (1.0f - __saturatef((pair - ramp_begin) * ramp_slope));
        return powf(theta_scale, pair) / (freq_factors ? freq_factors[pair] : 1.0f) * (freq_scale * (1.0f - own) + own);
    }
};

// The heads of one of Q, K and V.
struct heads_desc {
    const float * x;
    int64_t       head_stride; // in floats, like the next
    int64_t       token_stride;
    int           size;
    int           count; // 0 if these heads are absent

    const float * norm_weights; // or null, for no norm; constant
    float         norm_eps;
    rope_desc     rope;
    int           hadamard_order; // or 0

    // A token's heads go to row cells[token] of a cache. Without `cells`, they go to row `token`.
    char *          dst;
    const int64_t * cells;
    ggml_type       dst_type; // F32 without `cells`; else F16, Q8_0 or Q4_0
    int             dst_head_bytes;
    int64_t         dst_row_bytes;

    __host__ __device__ bool is_quantized() const { return dst_type == GGML_TYPE_Q8_0 || dst_type == GGML_TYPE_Q4_0; }

    // Whether the heads need quantize.cuh. The kernels have instances without it, which start sooner.
    bool is_for_quantized_cache() const { return is_quantized() || hadamard_order > 0; }

    __device__ char * dst_of(const int64_t row, const int head) const { return dst + row * dst_row_bytes + head * dst_head_bytes; }
};

struct qkv_desc {
    heads_desc heads[QKV];
};

// Launches ternary_transform_heads for the first `count` of them.
void launch_heads(launch_queue & queue, const qkv_desc & qkv, int count, int tokens);

} // namespace ggml_ternary::attention
