#pragma once

// One step of a consumer: its two rows times `width` tokens, scaled and added to its sums.

#include "scaling.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

// What a step needs beside its digits.
struct step_context {
    float2 matrix_scales;
    int    lane;        // among the four of a pair
    int    chain_table; // RATIOS, or INVERSES in a job's first step, whose sums are still in their own units

    template <typename step, int width>
    __device__ __forceinline__ group_scaler<step, width> scaler(const weight_fragments<step> & rows, const int group,
                                                                const uint32_t stage) const {
        return { rows, group, matrix_scales, { stage, step::is_chained ? chain_table : group, lane } };
    }
};

#ifdef TERNARY_WGMMA_AVAILABLE

// Starts the wgmmas of one group. `preset_factors` is the address of the constant matrix.
template <typename step, int width, int group>
static __device__ __forceinline__ void start_group(uint32_t (&dots)[width / 2], weight_fragments<step> & rows, const uint32_t stage,
                                                   const uint32_t preset_factors) {
    constexpr operand_layout<step> operand = { width };

    constexpr int first = group * step::group_words;
    wgmma_hold<step::group_words>(rows.digits[0] + first);
    wgmma_hold<step::group_words>(rows.digits[1] + first);
    wgmma_fence();

    const uint32_t stage_field = wgmma_address(stage);
    if constexpr (group < step::activation_scales) {
        // With a stride of 0 along k, both halves of k read the same presets.
        wgmma_set(dots, wgmma_descriptor<false, WGMMA_CORE_BYTES, 2 * WGMMA_CORE_BYTES>(wgmma_address(preset_factors)),
                  wgmma_descriptor<false, 0, WGMMA_CORE_BYTES>(stage_field + operand.preset(group, 0) / WGMMA_UNIT));
    }
    const uint64_t quants = wgmma_descriptor<true, 0, 8 * SWIZZLE_BYTES>(stage_field);
#pragma unroll
    for (int word = first; word < first + step::group_words; word += 2) {
        wgmma_add<has_signed_digits<step>(group)>(dots, rows.digits[0] + word, rows.digits[1] + word,
                                                  quants + operand.quants(0, word) / WGMMA_UNIT);
    }
    wgmma_commit();
}

// wgmma is asynchronous, but a warpgroup has registers for one set of accumulators only. It must therefore wait for each group and
// scale it before it starts the next, while the other warpgroup has the tensor cores. The weights are read in between:
//
//   tensor cores   | this warpgroup's group     | the other warpgroup's group              |
//   this warp      | unpack_ahead(group) | wait | scale ... load_ahead(group) ... scale    |
//
// No barrier and no load then holds up the start of a group.
template <typename step, int width, int group = 0, typename F, typename G>
static __device__ __forceinline__ void multiply_groups(float2 (&sums)[width / 4], uint32_t (&dots)[width / 2],
                                                       weight_fragments<step> & rows, const step_context & context,
                                                       const pipeline_state & pipeline, const F unpack_ahead, const G load_ahead) {
    start_group<step, width, group>(dots, rows, pipeline.stage, pipeline.end);
    unpack_ahead(group);

    const auto scaler = context.scaler<step, width>(rows, group, pipeline.stage);
    if constexpr (step::is_chained && group == 0) {
#pragma unroll
        for (int token = 0; token < width; token += SCALED_TOKENS) {
            scaler.rescale(sums, token);
        }
    }
    // Files that were made with a scale for each 128 weights repeat it in two blocks of 64.
    constexpr bool may_repeat = step::is_chained && step::group_weights < SWIZZLE_BYTES && group % 2 == 0;
    const bool     is_needed  = !may_repeat || !scaler.adds_nothing();

    wgmma_wait();
    wgmma_hold<width / 2>(dots);
#pragma unroll
    for (int token = 0; token < width; token += SCALED_TOKENS) {
        if (token == width / (2 * SCALED_TOKENS) * SCALED_TOKENS && !may_repeat) {
            load_ahead(group);
        }
        if (is_needed) {
            scaler.add(sums, token, dots + token / 2);
        }
    }
    if constexpr (group + 1 < step::groups) {
        multiply_groups<step, width, group + 1>(sums, dots, rows, context, pipeline, unpack_ahead, load_ahead);
    }
}

#else

// mma.sync takes eight tokens at a time, so only a few accumulators exist at once. Tokens from `columns` on may be left out.
template <typename step, int width>
static __device__ __forceinline__ void multiply_step(float2 (&sums)[width / 4], const weight_fragments<step> & rows,
                                                     const step_context & context, const uint32_t stage, const int columns) {
    constexpr operand_layout<step> operand = { width };

    constexpr int row_words = SWIZZLE_BYTES / CHUNK_WEIGHTS;

    // Each check also keeps ptxas from loading so far ahead that it runs out of registers. Several groups leave fewer to spare.
    constexpr int tokens_per_check = (step::groups > 1 ? 1 : 2) * SCALED_TOKENS;

    // For ldmatrix, lane i points to chunk i / 8 of token i % 8.
    const int own_chunk = operand.quants(threadIdx.x % 8, threadIdx.x % WARP_SIZE / 8);

#pragma unroll
    for (int first = 0; first < width; first += SCALED_TOKENS) {
        if (first > 0 && first % tokens_per_check == 0 && first >= columns) {
            break;
        }
        int dots[2][4]; // for eight tokens each
#pragma unroll
        for (int group = 0; group < step::groups; ++group) {
            if (group < step::activation_scales) {
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const int token    = first + i / 2 * 8 + 2 * context.lane + i % 2;
                    dots[i / 2][i % 2] = dots[i / 2][i % 2 + 2] = shared_at<uint4>(stage + operand.preset(group, token)).w;
                }
            }
#pragma unroll
            for (int word = group * step::group_words; word < (group + 1) * step::group_words; word += 4) {
                const uint32_t chunks = stage + (own_chunk ^ word % row_words * CHUNK_WEIGHTS);
#pragma unroll
                for (int eighth = 0; eighth < 2; ++eighth) {
                    uint32_t quants[4];
                    load_quant_fragments(quants, chunks + operand.quants(first + 8 * eighth, word / row_words * row_words));
#pragma unroll
                    for (int i = 0; i < 4; i += 2) {
                        if (has_signed_digits<step>(group)) {
                            mma_s8s8(dots[eighth], rows.digits[0] + word + i, rows.digits[1] + word + i, quants + i);
                        } else {
                            mma_u8s8(dots[eighth], rows.digits[0] + word + i, rows.digits[1] + word + i, quants + i);
                        }
                    }
                }
            }
            const auto scaler = context.scaler<step, width>(rows, group, stage);
            if (step::is_chained && group == 0) {
                scaler.rescale(sums, first);
            }
            scaler.add(sums, first, (const uint32_t *) dots);
        }
    }
}

#endif // TERNARY_WGMMA_AVAILABLE
#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
