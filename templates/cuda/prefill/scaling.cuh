#pragma once

// Adds a group's integer dot products to a consumer's float sums. With d for the weights' scale and s for the activations',
// a group that starts from a preset takes two FMAs for each sum:
//
//     sum += s * (d * accumulator - d * bias)
//
// The groups of a chained step share s and one preset, and each adds its products to the accumulator that the one before has left.
// Their sums are kept in units of the current s, and the differences of d take the earlier groups out again. For two groups:
//
//     sum  = sum * (previous s / s) - d0 * bias      while the first group's MMA runs
//     sum += (d0 - d1) * accumulator                 after the first group: bias + dot0
//     sum += d1 * accumulator                        after the second: bias + dot0 + dot1
//
// That is three FMAs in place of four and one preset in place of two, with no register beyond the sums and the accumulators.

#include "../ptx/integer-mma.cuh"
#include "digits.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

constexpr int SCALED_TOKENS = 16; // of a tile at a time, which are four of each lane

// One of the tables of floats in a stage's operand.
template <typename step, int width>
struct token_table {
    uint32_t address;

    __device__ __forceinline__ token_table(const uint32_t stage, const int table, const int lane)
        : address(stage + operand_layout<step>{ width }.scale(table, 0) + lane * sizeof(float4)) {}

    // Calls visit(sum, token's entry, i) for the lane's four sums among the tokens from `first` on.
    template <typename F>
    __device__ __forceinline__ void for_each(float2 (&sums)[width / 4], const int first, const F visit) const {
        float entries[4];
        load_shared_floats(entries, address + first * sizeof(float));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            visit(sums[first / 4 + i], entries[i], i);
        }
    }
};

template <typename step, int width>
class group_scaler {
    const token_table<step, width> table;

    float2 factors; // for the pair's two rows
    float2 addends;

  public:
    // `table` has the group's activation scales or, in a chained step, what the sums are to be multiplied by.
    __device__ __forceinline__ group_scaler(const weight_fragments<step> & rows, const int group, const float2 matrix_scales,
                                            const token_table<step, width> table)
        : table(table) {
        const auto scales_of = [&](const int index) {
            const half2 scales = rows.scales[step::block_of(index)];
            return float2{ __low2float(scales) * matrix_scales.x, __high2float(scales) * matrix_scales.y };
        };
        constexpr float bias = operand_layout<step>::bias / TOKEN_UNIT;

        float2 d = scales_of(group);
        addends  = { d.x * -bias, d.y * -bias };
        if (step::is_chained && group + 1 < step::groups) {
            // Without FMAs, so that equal scales cancel exactly.
            const float2 next = scales_of(group + 1);
            d                 = { __fsub_rn(d.x, next.x), __fsub_rn(d.y, next.y) };
        }
        factors = { d.x * WEIGHT_UNIT, d.y * WEIGHT_UNIT };
    }

    // For the first group of a chained step.
    __device__ __forceinline__ void rescale(float2 (&sums)[width / 4], const int first_token) const {
        table.for_each(sums, first_token, [&](float2 & sum, const float ratio, int) {
            sum = { fmaf(sum.x, ratio, addends.x), fmaf(sum.y, ratio, addends.y) };
        });
    }

    // Whether no lane of the warp has anything to add, as in a chain whose next group has the same scales.
    __device__ __forceinline__ bool adds_nothing() const { return __all_sync(FULL_WARP, factors.x == 0.0f && factors.y == 0.0f); }

    // `dots` are the accumulators of the tokens from `first_token` on, in the MMA's order.
    __device__ __forceinline__ void add(float2 (&sums)[width / 4], const int first_token, const uint32_t * dots) const {
        const auto scaled = [&](const int i, const float2 onto) {
            const uint32_t * top = dots + i / 2 * 4 + i % 2;
            return float2{ fma_denormal(top[0], factors.x, onto.x), fma_denormal(top[2], factors.y, onto.y) };
        };
        if constexpr (step::is_chained) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                sums[first_token / 4 + i] = scaled(i, sums[first_token / 4 + i]);
            }
        } else {
            table.for_each(sums, first_token, [&](float2 & sum, const float scale, const int i) {
                const float2 dot = scaled(i, addends);
                sum.x += scale * dot.x;
                sum.y += scale * dot.y;
            });
        }
    }
};

// Takes the sums of chained steps out of the last step's units.
template <typename step, int width>
static __device__ __forceinline__ void end_chain(float2 (&sums)[width / 4], const uint32_t stage, const int lane) {
    const token_table<step, width> scales(stage, SCALES, lane);
#pragma unroll
    for (int first = 0; first < width; first += SCALED_TOKENS) {
        scales.for_each(sums, first, [](float2 & sum, const float scale, int) { sum = { sum.x * scale, sum.y * scale }; });
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
