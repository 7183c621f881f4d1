#pragma once

// A warp turns one step of one token's activations into the form of x_layout.

#include "layout.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type, int planes>
class step_quantizer {
    using format = format_traits<type>;
    using step   = step_traits<type>;
    using layout = x_layout<type, planes>;

  public:
    // A lane has four neighbouring values of every 128.
    static constexpr int vectors = step::weights / (4 * WARP_SIZE);
    static constexpr int count   = 4 * vectors;

    // The quants go where decode_permuted puts the digits of their weights. In that position, bits 0-1 are the byte of a word,
    // bits 2-3 the consumer's lane within a quad, and bits 4-5 the word. Lane and word change places, so that a lane reads four
    // of its words with one load.
    __device__ __forceinline__ step_quantizer() {
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const int index    = index_of(i);
            const int in_block = step::blocks == 1 ? index : index % format::weights;
            const int position = index - in_block + format::permuted_position(in_block);
            offsets[i]         = (position & ~0x3C) | (position & 0x0C) << 2 | (position & 0x30) >> 2;
        }
    }

    // Calls store(offset, byte) for the lane's quants, and returns the header.
    template <typename F>
    __device__ __forceinline__ typename layout::header quantize(const float * values, const float sum_of_squares, const F store) const {
        constexpr float rounder = 0x1.8p23f; // adding it leaves the nearest integer in the low bits
        constexpr int   largest = planes == 1 ? 127 : 127 * 256;

        float amax = 0.0f;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            amax = max_or_nan(amax, fabsf(values[i]));
        }

        // Positive floats sort as their bits do. FLT_MIN keeps a step of zeros from dividing by zero.
        typename layout::header header;
        header.scale          = __uint_as_float(__reduce_max_sync(FULL_WARP, __float_as_uint(fmaf(amax, 1.0f / largest, FLT_MIN))));
        header.sum_of_squares = sum_of_squares;

        const float inverse = 1.0f / header.scale;

        uint32_t sum = 0u - count * __float_as_uint(rounder); // cancels the rounder's bits in each addend
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const uint32_t bits = __float_as_uint(fmaf(values[i], inverse, rounder));
            if (planes == 1) {
                store(offsets[i], uint8_t(bits));
            } else {
                store(offsets[i], uint8_t((bits + 128) >> 8)); // rounded, since the low plane is signed too
                store(offsets[i] + layout::plane_stride, uint8_t(bits));
            }
            sum += bits;
        }

        static_assert(step::blocks == 1 || vectors == 1, "all of a lane's values must belong to one block");
#pragma unroll
        for (int block = 0; block < step::blocks; ++block) {
            const bool is_own         = step::blocks == 1 || index_of(0) / format::weights == block;
            header.corrections[block] = -format::zero_point * int(__reduce_add_sync(FULL_WARP, is_own ? sum : 0));
        }
        return header;
    }

  private:
    int offsets[count];

    static __device__ __forceinline__ int index_of(const int i) { return 4 * (i / 4 * WARP_SIZE + threadIdx.x % WARP_SIZE) + i % 4; }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
