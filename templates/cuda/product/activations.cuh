#pragma once

// Quantizes activations to int8 with one scale for each block of weights, as the CPU backend does.

#include "pipeline.cuh"
#include "../formats/formats.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// A lane's share of the activations that meet one block of weights.
template <ggml_type type>
struct activation_fragment {
    using format = format_traits<type>;

    static constexpr int vectors = format::weights / (4 * WARP_SIZE);
    static constexpr int count   = 4 * vectors;
    static_assert(format::weights == count * WARP_SIZE, "a warp must cover a block in whole vectors");

    alignas(16) float values[count];

    // Where the quant of each value goes. `place` maps a position in decode_permuted's order to the kernel's layout.
    template <typename F>
    static __device__ __forceinline__ void find_offsets(int (&offsets)[count], const F place) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            offsets[i] = place(format::permuted_position(4 * (i / 4 * WARP_SIZE + threadIdx.x % WARP_SIZE) + i % 4));
        }
    }

    template <bool past_l1 = false>
    __device__ __forceinline__ void load(const float * row, const int block) {
#pragma unroll
        for (int i = 0; i < vectors; ++i) {
            const float4 * vector  = (const float4 *) row + (block * vectors + i) * WARP_SIZE + threadIdx.x % WARP_SIZE;
            ((float4 *) values)[i] = past_l1 ? __ldcg(vector) : *vector;
        }
    }

    __device__ __forceinline__ float sum_of_squares() const {
        float sum = 0.0f;
#pragma unroll
        for (const float value : values) {
            sum += value * value;
        }
        return sum;
    }

    __device__ __forceinline__ void multiply(const activation_fragment & factors) {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            values[i] *= factors.values[i];
        }
    }

    // Writes the warp's quants to shared memory and returns their scale.
    // `correction` is what the zero point adds to a dot product of digits and these quants.
    __device__ __forceinline__ float quantize(const uint32_t quants, const int (&offsets)[count], int & correction) const {
        constexpr float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits

        float amax = 0.0f;
#pragma unroll
        for (const float value : values) {
            amax = max_or_nan(amax, fabsf(value));
        }
        // Positive floats sort as their bits do. FLT_MIN keeps a block of zeros from dividing by zero.
        const float scale   = __uint_as_float(__reduce_max_sync(0xFFFFFFFF, __float_as_uint(fmaf(amax, 1.0f / 127, FLT_MIN))));
        const float inverse = 1.0f / scale;

        uint32_t sum = 0u - count * __float_as_uint(rounder);
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const uint32_t bits                     = __float_as_uint(fmaf(values[i], inverse, rounder));
            shared_at<uint8_t>(quants + offsets[i]) = uint8_t(bits);
            sum += bits;
        }
        correction = -format::zero_point * int(__reduce_add_sync(0xFFFFFFFF, sum));
        return scale;
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
