#pragma once

// The producer warp of the decode kernel, which copies weights into the pipeline.
// A copier's copy() takes the position of the stage's first pair, the byte offset of the stage from the CTA's first row, and the
// bytes of each row.

#include "scheduler.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

// Copies a stage with cp.async, four lanes to a row. From one stage to the next a row's address moves by a multiple of 16 bytes,
// so its misalignment stays the same.
template <ggml_type type>
class cp_async_copier {
    static constexpr int pass_bytes    = DECODER_LANES * CP_ASYNC_BYTES;
    static constexpr int max_row_bytes = CONSUMER_WARPS * step_traits<type>::bytes;

    static_assert(max_row_bytes % CP_ASYNC_BYTES == 0, "every stage of a row must have the same misalignment");

    const launch_layout & l;

    const int    lane_offset = threadIdx.x % DECODER_LANES * CP_ASYNC_BYTES;
    uint32_t     dst;
    int          pair_bytes;
    const char * rows[2];
    int          pairs_left[2];

    // `src` and `lane_bytes` count from the lane's first chunk.
    static __device__ __forceinline__ void copy_row(const uint32_t dst, const char * src, const int lane_bytes, const int row_bytes) {
        src = keep_in_register(src);
#pragma unroll
        for (int offset = 0; offset < max_row_bytes + CP_ASYNC_BYTES; offset += pass_bytes) {
            if (offset % (4 * pass_bytes) == 0 && offset >= row_bytes + CP_ASYNC_BYTES) {
                break; // this saves a short row the issue slots of copies that are predicated off
            }
            if (offset < lane_bytes) {
                cp_async_cg_16<128>(dst + offset, src + offset);
            }
        }
    }

  public:
    __device__ cp_async_copier(const product_desc & p, const launch_layout & l, const cta_work & work) : l(l) {
        const int      tile_pair = threadIdx.x % WARP_SIZE / DECODER_LANES;
        const row_pair pair      = work.pair(p, tile_pair);

        dst        = keep_in_register(STAGE_DATA + tile_pair * l.row_pitch + lane_offset);
        pair_bytes = p.pair_rows() * p.row_bytes;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            rows[row]       = pair.weights(row);
            pairs_left[row] = keep_in_register(pair.pairs_left(row));
        }
    }

    __device__ __forceinline__ void copy(const uint32_t stage, const int position, const int64_t offset, const int bytes, bool) const {
        int stage_pair = 0;
#pragma unroll 1
        do {
#pragma unroll
            for (int row = 0; row < 2; ++row) {
                const char * src = rows[row] + (offset + stage_pair * pair_bytes);
                copy_row(stage + dst + (row * l.stage_pairs + stage_pair) * l.row_pitch, align_down(src) + lane_offset,
                         position + stage_pair < pairs_left[row] ? misalignment(src) + bytes - lane_offset : 0, bytes);
            }
            stage_pair += TILE_PAIRS;
        } while (stage_pair < l.stage_pairs);
        mbarrier_arrive_after_cp_async(stage + FULL_BARRIER);
    }
};

// Copies a stage of one tile with a TMA copy for each row. cp.async takes a cycle of the shared memory for every 32 bytes, which is
// more than the consumers' own loads take. TMA does not, but each row costs several instructions, so it serves only long rows.
class tma_copier {
    const row_pair pair;
    const int      row_pitch;
    const int      pair_bytes;
    const bool     misaligned;

  public:
    __device__ tma_copier(const product_desc & p, const launch_layout & l, const cta_work & work)
        : pair(work.pair(p, 0)), row_pitch(l.row_pitch), pair_bytes(p.pair_rows() * p.row_bytes), misaligned(l.misaligned) {}

    __device__ __forceinline__ void copy(const uint32_t stage, const int position, const int64_t offset, const int bytes,
                                         const bool needs_fence) const {
        if (!elect_one()) {
            return;
        }
        if (needs_fence) {
            fence_proxy_async(); // or TMA overtakes the barriers' set-up, or reads of the stage that are still queued
        }

        const char * rows[2] = { pair.weights(0) + offset, pair.weights(1) + offset };

        int        total    = 0;
        const auto copy_row = [&](const int row, const int tile_pair, const bool may_be_misaligned) {
            const char * src  = rows[row] + uint32_t(tile_pair * pair_bytes);
            const int    size = may_be_misaligned ? GGML_PAD(misalignment(src) + bytes, CP_ASYNC_BYTES) : bytes;
            tma_copy(stage + STAGE_DATA + (row * TILE_PAIRS + tile_pair) * row_pitch, may_be_misaligned ? align_down(src) : src, size,
                     stage + FULL_BARRIER);
            total += size;
        };
        const auto copy_whole_tile = [&](const bool may_be_misaligned) {
#pragma unroll
            for (int i = 0; i < 2 * TILE_PAIRS; ++i) {
                copy_row(i % 2, i / 2, may_be_misaligned);
            }
        };

        if (pair.pairs_left(1) - position < TILE_PAIRS) {
#pragma unroll
            for (int row = 0; row < 2; ++row) {
#pragma unroll 1
                for (int i = 0; i < pair.pairs_left(row) - position; ++i) {
                    copy_row(row, i, true);
                }
            }
        } else if (misaligned) {
            copy_whole_tile(true);
        } else {
            copy_whole_tile(false);
        }
        mbarrier_arrive_expect_tx(stage + FULL_BARRIER, total);
    }
};

// For MUL_MAT_ID, the early stages hold the guessed expert. If the guess was wrong, the consumers drop them and this starts over.
template <ggml_type type, typename copier_t>
static __device__ __forceinline__ void produce(const product_desc & p, const launch_layout & l, const cta_work & work,
                                               pipeline_state pipeline, const int guessed_expert) {
    constexpr int step_bytes = step_traits<type>::bytes;

    const copier_t copier(p, l, work);
    const int      pair_bytes = p.pair_rows() * p.row_bytes;

    int64_t channel_offset = p.ids ? guessed_expert * p.weight_strides[0] : p.channel_weights(work.channel);
    bool    has_waited     = false;

    stage_cursor cursor;
#pragma unroll 1
    for (int issued = 0;; ++issued, cursor.advance(l, work), pipeline.advance()) {
        if (!has_waited && (issued == l.early_stages || !cursor.is_within(work))) {
            has_waited = true;
            ggml_cuda_pdl_sync();

            const int expert = p.ids ? warp_uniform(max(p.channel_expert(work.channel), 0)) : guessed_expert;
            if (expert != guessed_expert) {
                channel_offset = expert * p.weight_strides[0];
                cursor         = {};
            }
        }
        if (!cursor.is_within(work)) {
            break;
        }

        // Copies in flight delay every other access to L2, that of the activations too. So in the first lap, a copy starts only
        // when the one that is stages_in_flight before it has landed.
        if (issued >= l.stages) {
            pipeline.wait_for_previous_lap(EMPTY_BARRIER);
        } else if (issued >= l.stages_in_flight) {
            pipeline.wait(FULL_BARRIER - l.stages_in_flight * l.stage_bytes); // the barrier of that earlier stage
        }
        const int position = cursor.position - work.shift_at(cursor.position);
        copier.copy(pipeline.stage, position, channel_offset + int64_t(position) * pair_bytes + cursor.step * step_bytes,
                    min(l.stage_steps, l.steps_per_row - cursor.step) * step_bytes, issued == 0 || issued >= l.stages);
    }
    cp_async_wait_all();
}

#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
// Keeps HBM busy from this CTA's last copy until the next product can issue its own.
static __device__ __forceinline__ void prefetch_next(const next_weights & next) {
#pragma unroll
    for (int i = 0; i < next_weights::max_ranges; ++i) {
        if (next.bytes_per_sm[i] > 0 && elect_one()) {
            tma_prefetch_l2(next.starts[i] + blockIdx.x * next.bytes_per_sm[i], next.bytes_per_sm[i]);
        }
    }
}
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
