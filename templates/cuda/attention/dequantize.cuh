#pragma once

// Turns one span of a quantized head, which is two quant blocks, into F16. A thread does that alone, from and to shared memory.
// A span starts on a word although a block need not, so it is read in words and taken apart by permutes.

#include "heads.cuh"

namespace ggml_ternary::attention {

// Bytes 2 * i and 2 * i + 1 of the span, which `word` holds, less `zero` and times the scale.
// The F16 with the high byte 0x64 is 1024 plus its low byte, so no conversion is needed.
static __device__ __forceinline__ half2 scaled_bytes(const uint32_t word, const int i, const int zero, const half2 scale) {
    const uint32_t biased = __byte_perm(word, 0x64646464, i % 2 == 0 ? 0x4140 : 0x4342);
    return (reinterpret_cast<const half2 &>(biased) - __float2half2_rn(1024 + zero)) * scale;
}

template <typename block>
static __device__ __forceinline__ void dequantize_span(const block * blocks, uint4 * dst) {
    constexpr int block_halves = sizeof(block) / sizeof(half); // also the words of a span
    constexpr int chunk_pairs  = sizeof(uint4) / sizeof(half2);
    constexpr int block_pairs  = SPAN / 4;

    static_assert(offsetof(block, qs) == sizeof(half), "a block is its scale and then its quants");

    uint32_t words[block_halves];
#pragma unroll
    for (int i = 0; i < block_halves; ++i) {
        words[i] = ((const uint32_t *) blocks)[i];
    }

#pragma unroll
    for (int first = 0; first < 2 * block_halves; first += block_halves) {
        const half2 with_scale = reinterpret_cast<const half2 &>(words[first / 2]);
        const half2 scale      = first % 2 == 0 ? __low2half2(with_scale) : __high2half2(with_scale);

        alignas(uint4) half2 chunk[chunk_pairs];
#pragma unroll
        for (int pair = 0; pair < block_pairs; ++pair) {
            if constexpr (std::is_same_v<block, block_q8_0>) {
                const int i = first + 1 + pair;

                chunk[pair % chunk_pairs] = scaled_bytes(words[i / 2] ^ 0x80808080, i, 128, scale);
            } else {
                const int i     = first + 1 + pair % (block_pairs / 2);
                const int shift = pair < block_pairs / 2 ? 0 : 4;

                chunk[pair % chunk_pairs] = scaled_bytes(words[i / 2] >> shift & 0x0F0F0F0F, i, 8, scale);
            }
            if (pair % chunk_pairs == chunk_pairs - 1) {
                *dst++ = reinterpret_cast<const uint4 &>(chunk);
            }
        }
    }
}

} // namespace ggml_ternary::attention
