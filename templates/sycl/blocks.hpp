#pragma once

// What the SYCL kernels compute from one block. The decoders are plain C++, and the CUDA backend uses the same files.

#include "../../ggml-cuda/ternary/formats/formats.cuh"
#include "../common.hpp"

template <ggml_type type> static inline const uint8_t * ternary_block(const void * blocks, const int64_t index) {
    return (const uint8_t *) blocks + index * ggml_ternary::format_traits<type>::bytes;
}

template <ggml_type type> static inline float ternary_scale(const uint8_t * block) {
    return *(const sycl::half *) (block + ggml_ternary::format_traits<type>::scale_offset);
}

// Weights iqs and iqs + 1 of block ib.
template <ggml_type type> static inline void dequantize_ternary(const void * vx, const int64_t ib, const int iqs, dfloat2 & v) {
    using format = ggml_ternary::format_traits<type>;

    const uint8_t * block = ternary_block<type>(vx, ib);
    const float     d     = ternary_scale<type>(block);

    v.x() = (format::digit(block, iqs + 0) - format::zero_point) * d;
    v.y() = (format::digit(block, iqs + 1) - format::zero_point) * d;
}

// One lane's quarter of a block, decoded once for all the tokens that it is multiplied with.
template <ggml_type type> struct ternary_quarter {
    using format = ggml_ternary::format_traits<type>;

    static constexpr int q8_1_blocks = format::weights / QK8_1;

    const int   lane;
    const float scale;
    uint32_t    weights[format::words]; // a signed byte each

    ternary_quarter(const uint8_t * block, const int lane) : lane(lane), scale(ternary_scale<type>(block)) {
        format::decode(block, lane, weights);
        // Q8_1's own sum is FP16 and can overflow, so the zero point comes off the digits. The top bit stops the borrow.
#pragma unroll
        for (uint32_t & word : weights) {
            word = (word + (0x80 - format::zero_point) * 0x01010101u) ^ 0x80808080u;
        }
    }

    // The activations are those of the whole block.
    float dot(const block_q8_1 * activations) const {
        constexpr int words_per_q8_1 = QK8_1 / (4 * ggml_ternary::DECODER_LANES);

        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < q8_1_blocks; ++i) {
            const int * quants = (const int *) activations[i].qs;

            int sumi = 0;
#pragma unroll
            for (int j = 0; j < words_per_q8_1; ++j) {
                sumi = dpct::dp4a(int(weights[i * words_per_q8_1 + j]), quants[j * ggml_ternary::DECODER_LANES + lane], sumi);
            }
            sum += float(activations[i].ds[0]) * sumi;
        }
        return scale * sum;
    }
};
