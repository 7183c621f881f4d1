#pragma once

// Real activations have outliers, and one of them sets the int8 scale of its whole group. The CPU backend limits the harm with
// groups of 32. The prefill kernel cannot afford groups that short, so it shrinks the outliers instead.
//
// It multiplies small sets of a group's activations by a Hadamard matrix M, and the digits of their weights too. M^T M = n I, so
//
//     digits . x = (M digits) . (M x) / n
//
// M digits are small integers, so the weights stay exact. But an outlier now is n values, each 1 / sqrt(n) of its size in
// proportion to the rest. A token's result depends on no other token.
//
// A set is what one lane holds in four of its words, so the digits need no shuffle. M is the matrix below across the words and, for
// groups of 128, once more across each word's bytes. Unlike Sylvester's matrix it does not turn equal values into one large one.
//
//     -1  1  1  1
//      1 -1  1  1      Each result is the sum of all four, less twice its own input.
//      1  1 -1  1
//      1  1  1 -1

#include "step.cuh"

namespace ggml_ternary::prefill {

constexpr uint32_t EACH_BYTE = 0x01010101;

template <typename step>
struct mixing {
    using format = typename step::format;

    static constexpr bool mixes_bytes = step::group_weights > 64;
    static constexpr int  size        = mixes_bytes ? 16 : 4; // n

    // Between a set's words. The set so reaches over the whole group, which helps where one part of it is larger than the rest.
    static constexpr int stride = step::group_words / 4;

    // With one bit for each weight, decode_permuted gives a lane 32 neighbours, and no set would reach beyond them.
    static constexpr bool needs_order = step::is_mixed && format::bytes * 8 < format::weights * 3 / 2;

    // Mixed digits are unsigned too. An offset makes up for the most that the negative entries in a row of M can take away.
    static constexpr int negatives  = mixes_bytes ? 6 : 1;
    static constexpr int offset     = negatives * format::packing::max_digit;
    static constexpr int zero_point = step::is_mixed ? offset + (size - 2 * negatives) * format::zero_point : format::zero_point;
    static constexpr int max_digit  = (step::is_mixed ? size : 1) * format::packing::max_digit;
    static_assert(max_digit <= UINT8_MAX, "a mixed digit fits into a byte");

    // For one group. Bytes may borrow from their neighbours on the way, but the results do not, so plain 32-bit arithmetic is right.
    static __device__ __forceinline__ void mix_digits(uint32_t * words) {
        const auto sum_of_bytes = [](const uint32_t word) { return uint32_t(ggml_cuda_dp4a(word, EACH_BYTE, 0)); };
#pragma unroll
        for (int set = 0; set < stride; ++set) {
            const uint32_t sum    = words[set] + words[set + stride] + words[set + 2 * stride] + words[set + 3 * stride];
            const uint32_t common = offset * EACH_BYTE + (mixes_bytes ? sum_of_bytes(sum) * EACH_BYTE - 2 * sum : sum);
#pragma unroll
            for (int i = set; i < step::group_words; i += stride) {
                words[i] = mixes_bytes ? common + sum_of_bytes(words[i]) * (0u - 2 * EACH_BYTE) + 4 * words[i] : common - 2 * words[i];
            }
        }
    }

    // For the activations that meet four words of one set. The division by n is left to their scale.
    static __device__ __forceinline__ void mix_activations(float (&values)[4][4]) {
        const auto mix = [](float & a, float & b, float & c, float & d) {
            const float sum = (a + b) + (c + d);

            a = fmaf(a, -2.0f, sum);
            b = fmaf(b, -2.0f, sum);
            c = fmaf(c, -2.0f, sum);
            d = fmaf(d, -2.0f, sum);
        };
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) {
            mix(values[0][byte], values[1][byte], values[2][byte], values[3][byte]);
        }
        if constexpr (mixes_bytes) {
#pragma unroll
            for (float (&word)[4] : values) {
                mix(word[0], word[1], word[2], word[3]);
            }
        }
    }
};

} // namespace ggml_ternary::prefill
