#pragma once

// A warp rounds a span of one token's activations to int8, and leaves the quants in shared memory in the order of the digits.

#include "../product/transform.cuh"
#include "../ptx/mbarrier.cuh"
#include "operand.cuh"

namespace ggml_ternary::prefill {

constexpr int SPAN_VALUES  = CHUNK_WEIGHTS * WARP_SIZE;
constexpr int SPAN_VECTORS = SPAN_VALUES / TRANSFORM_VECTOR; // of which each lane has four neighbouring values

// What rounding finds out about the activations that share a scale.
struct alignas(8) rounding_result {
    float scale;
    int   sum; // of the quants that meet unsigned digits
};

#ifdef AMPERE_MMA_AVAILABLE

template <typename step>
class span_rounder {
    using format = typename step::format;

  public:
    static constexpr int steps        = SPAN_VALUES / step::weights;
    static constexpr int step_vectors = step::weights / TRANSFORM_VECTOR;

    __device__ __forceinline__ span_rounder() {
#pragma unroll
        for (int i = 0; i < 4 * block_vectors; ++i) {
            const int index    = 4 * (i / 4 * WARP_SIZE + threadIdx.x % WARP_SIZE) + i % 4;
            const int in_block = format::weights < TRANSFORM_VECTOR ? index % format::weights : index;
            positions[i]       = mixing<step>::needs_order ? index : index - in_block + format::permuted_position(in_block);
        }
    }

    // For a step with one scale. `values` are its vectors, and `quants` is where its first quant goes.
    __device__ __forceinline__ rounding_result round_step(const float4 * values, const uint32_t quants) const {
        constexpr int count = 4 * step_vectors;

        const float scale   = find_scale((const float *) values);
        const float inverse = 1.0f / scale;

        // In a chained step, only the first group has unsigned digits.
        constexpr int summed = step::groups == 1 ? count : 4;

        uint32_t sum = 0u - summed * __float_as_uint(rounder);
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const uint32_t bits = __float_as_uint(fmaf(((const float *) values)[i], inverse, rounder));

            shared_at<uint8_t>(quants + position(i)) = uint8_t(bits);
            sum += i < summed ? bits : 0;
        }
        const bool is_in_first_group = 4 * (threadIdx.x % WARP_SIZE) < step::group_weights;
        return { scale, int(__reduce_add_sync(FULL_WARP, is_in_first_group ? sum : 0)) };
    }

    static constexpr int group_lanes = step::group_weights / CHUNK_WEIGHTS;

    // For a span of mixed steps. The floats go through `staging`, so that each lane gets the 16 that meet four words of a set.
    // The quants then replace them. Each `group_lanes` lanes return the result of one group.
    __device__ __forceinline__ rounding_result round_mixed(const float4 (&span)[SPAN_VECTORS], const uint32_t staging) const {
#pragma unroll
        for (int i = 0; i < 4 * SPAN_VECTORS; ++i) {
            shared_at<float>(staging + position(i) * sizeof(float)) = ((const float *) span)[i];
        }
        __syncwarp();

        const int  lane       = threadIdx.x % WARP_SIZE;
        const int  first      = lane / group_lanes * step::group_weights + lane % group_lanes * 4;
        const auto word_start = [&](const int word) { return first + word * mixing<step>::stride * CHUNK_WEIGHTS; };

        alignas(16) float values[4][4];
#pragma unroll
        for (int word = 0; word < 4; ++word) {
            *(float4 *) values[word] = shared_at<float4>(staging + word_start(word) * sizeof(float));
        }
        __syncwarp();
        mixing<step>::mix_activations(values);

        float amax = 0.0f;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            amax = max_or_nan(amax, fabsf(values[i / 4][i % 4]));
        }
#pragma unroll
        for (int distance = 1; distance < group_lanes; distance *= 2) {
            amax = max_or_nan(amax, __shfl_xor_sync(FULL_WARP, amax, distance));
        }
        const float scale   = fmaf(amax, 1.0f / 127, min_scale);
        const float inverse = 1.0f / scale;

        int sum = 0;
#pragma unroll
        for (int word = 0; word < 4; ++word) {
            const auto     bits   = [&](const int byte) { return __float_as_uint(fmaf(values[word][byte], inverse, rounder)); };
            const uint32_t quants = pick_bytes<0x5410>(pick_bytes<0x40>(bits(0), bits(1)), pick_bytes<0x40>(bits(2), bits(3)));

            shared_at<uint32_t>(staging + word_start(word)) = quants;
            sum                                             = ggml_cuda_dp4a(quants, EACH_BYTE, sum);
        }
#pragma unroll
        for (int distance = 1; distance < group_lanes; distance *= 2) {
            sum += __shfl_xor_sync(FULL_WARP, sum, distance);
        }
        return { scale / mixing<step>::size, sum };
    }

  private:
    static constexpr float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits

    // Keeps zeros from dividing by zero, and the ratio of two scales within a float's range.
    static constexpr float min_scale = 0x1p-80f;

    static constexpr int block_vectors = ceil_div(format::weights, TRANSFORM_VECTOR);

    int positions[4 * block_vectors]; // of the lane's values, among the digits; they repeat from block to block

    __device__ __forceinline__ int position(const int i) const {
        return i / (4 * block_vectors) * block_vectors * TRANSFORM_VECTOR + positions[i % (4 * block_vectors)];
    }

    // The warp's largest value over `quant`, if no lane's is negative. Such floats sort as their bits do, with NaN on top.
    static __device__ __forceinline__ float scale_for(const float largest, const int quant) {
        return __uint_as_float(__reduce_max_sync(FULL_WARP, __float_as_uint(fmaf(largest, 1.0f / quant, min_scale))));
    }

    static __device__ __forceinline__ float find_scale(const float * values) {
        float above = 0.0f;
        float below = 0.0f;
#pragma unroll
        for (int i = 0; i < 4 * step_vectors; ++i) {
            above = max_or_nan(above, step::needs_rotation ? values[i] : fabsf(values[i]));
            below = fmaxf(below, -values[i]);
        }
        if constexpr (!step::needs_rotation) {
            return scale_for(above, 127);
        } else {
            // For normally distributed values, a scale for each 256 has 1.30 times the error of one for each 32. The sign of the
            // scale is therefore chosen so that the largest value can use the quant -128, which makes that 1.29.
            above = scale_for(above, 128);
            below = scale_for(below, 128);

            const float size = max_or_nan(max_or_nan(above, below), fminf(above, below) * (128.0f / 127));
            return above > below ? -size : size;
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
