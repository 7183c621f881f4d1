#pragma once

// The consumer warps of the decode kernel: they fetch their activations, and then multiply tile after tile.

#include "activations.cuh"
#include "multiply.cuh"
#include "scheduler.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

template <typename instance>
static __device__ __forceinline__ void consume(const product_desc & p, const launch_layout & l, const cta_work & work,
                                               pipeline_state weights, pipeline_state sums, const int warp, const int guessed_expert) {
    constexpr ggml_type type       = instance::type;
    constexpr int       max_tokens = instance::max_tokens;
    constexpr int       planes     = instance::planes;

    using step         = step_traits<type>;
    using multiplier_t = std::conditional_t<max_tokens == 1, dp4a_multiplier<type, planes>, mma_multiplier<type, max_tokens, planes>>;

    const activation_loader<type, max_tokens, planes> loader; // first, since it loads a table

    const int   tokens     = max_tokens == 1 ? 1 : p.tokens;
    const uint2 place      = fast_div_modulo(warp, l.warps_k);
    const int   warp_m     = place.x; // the warp's tile within a stage
    const int   warp_k     = place.y; // its first step
    const int   first_pair = warp_m * TILE_PAIRS;
    if (first_pair >= l.stage_pairs) {
        return;
    }

    const int      x_step_bytes = tokens * x_layout<type, planes>::bytes;
    const uint32_t x            = sums.end + warp_m * l.steps_per_row * x_step_bytes;

    // From the start of a stage to the warp's first step in the lane's two rows. A row's misalignment depends on its expert.
    uint32_t   row_offsets[2];
    const auto find_rows = [&](const int expert) {
        const int tile_pair = fresh_lane() / DECODER_LANES;

        row_offsets[0] = STAGE_DATA + (first_pair + tile_pair) * l.row_pitch + warp_k * step::bytes;
        row_offsets[1] = row_offsets[0] + l.stage_pairs * l.row_pitch;
        if (l.misaligned) {
            const row_pair pair           = work.pair(p, tile_pair);
            const int64_t  channel_offset = p.ids ? expert * p.weight_strides[0] : p.channel_weights(work.channel);
            row_offsets[0] += misalignment(pair.weights(0) + channel_offset);
            row_offsets[1] += misalignment(pair.weights(1) + channel_offset);
        }
        row_offsets[0] = keep_in_register(row_offsets[0]);
        row_offsets[1] = keep_in_register(row_offsets[1]);
    };

    // MUL_MAT_ID has one token in each channel. Its id is certain only after the wait, and is loaded together with the activations.
    int expert = guessed_expert;
    if (max_tokens == 1) {
        find_rows(guessed_expert);
        if (p.ids) {
            ggml_cuda_pdl_sync();
            expert = p.channel_expert(work.channel);
        }
    }
    if (instance::only_copies_x || l.quantized_x) {
        copy_activations<type, planes>(l, tokens, x, warp_k);
    } else {
        loader.load(p, l, p.channel_x(work.channel) - (max_tokens > 1 ? work.repeated_tokens * p.token_stride : 0), x, warp_k);
    }

    if (max_tokens > 1) {
        find_rows(0); // only now, since loading several tokens takes every register
    } else if (warp_uniform(max(expert, 0)) != guessed_expert) {
        // The early stages hold the wrong expert. Release them unread.
        stage_cursor cursor;
#pragma unroll 1
        for (int i = 0; i < l.early_stages && cursor.is_within(work); ++i, cursor.advance(l, work), weights.advance()) {
            weights.wait(FULL_BARRIER);
            weights.arrive(EMPTY_BARRIER);
        }
        find_rows(max(expert, 0));
    }

    multiplier_t multiplier(keep_in_register(threadIdx.x % DECODER_LANES), tokens);

    const uint32_t sum_lines = STAGE_DATA + warp_m * tokens * SUM_TOKEN_BYTES + warp_k * sizeof(float2);

    const auto store_sums = [&] {
        sums.wait_for_previous_lap(EMPTY_BARRIER);
        multiplier.store_sums(sums.stage + sum_lines);
        sums.arrive(FULL_BARRIER);
        sums.advance();
    };
    const auto for_each_round = [&](const auto multiply_tile) {
        int left = work.rounds;
#pragma unroll 1
        do {
            multiply_tile();
            store_sums();
        } while (--left > 0);
    };

    // If the warp has only one step, its activations stay in registers for all tiles.
    if (!instance::has_split_tiles && l.steps_per_row <= CONSUMER_WARPS) {
        multiplier.load_x(x + warp_k * x_step_bytes);
        for_each_round([&] {
            weights.wait(FULL_BARRIER);
            multiplier.multiply(weights.stage, row_offsets);
            weights.arrive(EMPTY_BARRIER);
            weights.advance();
        });
        return;
    }

    // Otherwise the warp takes every 16th step, and a tile may take several stages.
    const auto multiply_long_rows = [&](const auto & offsets) {
        int own_step  = warp_k;
        int stage_end = 0;
#pragma unroll 1
        do {
            stage_end = min(stage_end + l.stage_steps, l.steps_per_row);
            weights.wait(FULL_BARRIER);
#pragma unroll 1
            for (uint32_t at = weights.stage; own_step < stage_end; own_step += CONSUMER_WARPS, at += CONSUMER_WARPS * step::bytes) {
                multiplier.load_x(x + own_step * x_step_bytes);
                multiplier.multiply(at, offsets);
            }
            weights.arrive(EMPTY_BARRIER);
            weights.advance();
        } while (stage_end < l.steps_per_row);
    };
    for_each_round([&] { multiply_long_rows(row_offsets); });

    // Split tiles come with one channel and one matrix, so a CTA's rank is its index. Asking `work` would hold registers throughout.
    if (const int rank = blockIdx.x; instance::has_split_tiles && rank < 2 * l.split_tiles) {
        const uint32_t one_row[] = { rank < l.split_tiles ? row_offsets[0] : row_offsets[1] };
        multiply_long_rows(one_row);
        store_sums();
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
