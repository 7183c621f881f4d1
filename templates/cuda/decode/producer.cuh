#pragma once

// The warp of the decode kernel that copies weights into the ring.

#include "layout.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// Copies a slot with cp.async, four lanes to a row. Slots lie a multiple of 16 bytes apart, so a row's skew is the same in each.
template <ggml_type type>
class cp_async_copier {
    static constexpr int step        = DECODER_LANES * CP_ASYNC_BYTES;
    static constexpr int panel_bytes = DECODE_WORKERS * format_traits<type>::bytes;

    const decode_layout & l;

    const int    first = threadIdx.x % DECODER_LANES * CP_ASYNC_BYTES;
    uint32_t     dst;
    int          pair_bytes;
    const char * rows[2];
    int          pairs_left[2];

    // `src` and `bytes` count from the lane's first chunk.
    static __device__ __forceinline__ void copy_row(const uint32_t dst, const char * src, const int bytes, const int row_bytes) {
        src = keep_in_register(src);
#pragma unroll
        for (int offset = 0; offset < panel_bytes + CP_ASYNC_BYTES; offset += step) {
            if (offset % (4 * step) == 0 && offset >= row_bytes + CP_ASYNC_BYTES) {
                break; // short rows skip the predicated copies
            }
            if (offset < bytes) {
                cp_async_cg_16<128>(dst + offset, src + offset);
            }
        }
    }

  public:
    __device__ cp_async_copier(const product_desc & p, const decode_layout & l, const decode_share & share) : l(l) {
        const int          group = threadIdx.x % WARP_SIZE / DECODER_LANES;
        const row_pair pair  = share.pair(p, group);

        dst        = keep_in_register(SLOT_CONTENTS + group * l.pitch + first);
        pair_bytes = p.pair_rows() * p.row_bytes;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            rows[side]       = pair.weights(side);
            pairs_left[side] = keep_in_register(pair.pairs_left(side));
        }
    }

    __device__ __forceinline__ void copy(const uint32_t slot, const int first_pair, const int64_t offset, const int bytes, bool) const {
        int team = 0;
#pragma unroll 1
        do {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const char * row = rows[side] + (offset + team * pair_bytes);
                copy_row(slot + dst + (side * l.slot_pairs + team) * l.pitch, align_down(row) + first,
                         first_pair + team < pairs_left[side] ? misalignment(row) + bytes - first : 0, bytes);
            }
            team += DECODE_PAIRS;
        } while (team < l.slot_pairs);
        mbarrier_arrive_after_cp_async(slot + SLOT_FILLED);
    }
};

// cp.async takes a cycle of the shared memory for every 32 bytes, more than the workers' own loads. A bulk copy does not,
// but it takes several instructions for each row, so it serves only long ones. Needs Hopper or later.
class tma_copier {
    const row_pair pair;
    const int          pitch;
    const int          pair_bytes;
    const bool         skewed;

  public:
    __device__ tma_copier(const product_desc & p, const decode_layout & l, const decode_share & share)
        : pair(share.pair(p, 0)), pitch(l.pitch), pair_bytes(p.pair_rows() * p.row_bytes), skewed(l.skewed) {}

    __device__ __forceinline__ void copy(const uint32_t slot, const int first_pair, const int64_t offset, const int bytes,
                                         const bool fence) const {
        if (!elect_one()) {
            return;
        }
        if (fence) {
            fence_proxy_async(); // or the copies overtake the barriers' set-up, or reads of the slot that are still queued
        }

        const char * rows[2] = { pair.weights(0) + offset, pair.weights(1) + offset };

        int        total    = 0;
        const auto copy_row = [&](const int side, const int i, const bool has_skew) {
            const char * row  = rows[side] + uint32_t(i * pair_bytes);
            const int    size = has_skew ? GGML_PAD(misalignment(row) + bytes, CP_ASYNC_BYTES) : bytes;
            tma_copy(slot + SLOT_CONTENTS + (side * DECODE_PAIRS + i) * pitch,
                              has_skew ? align_down(row) : row, size, slot + SLOT_FILLED);
            total += size;
        };
        const auto copy_tile = [&](const bool has_skew) {
#pragma unroll
            for (int i = 0; i < 2 * DECODE_PAIRS; ++i) {
                copy_row(i % 2, i / 2, has_skew);
            }
        };

        if (pair.pairs_left(1) - first_pair < DECODE_PAIRS) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
#pragma unroll 1
                for (int i = 0; i < pair.pairs_left(side) - first_pair; ++i) {
                    copy_row(side, i, true);
                }
            }
        } else if (skewed) {
            copy_tile(true);
        } else {
            copy_tile(false);
        }
        mbarrier_arrive_expect_tx(slot + SLOT_FILLED, total);
    }
};

// With a guess, the early slots are those of the guessed expert. If that was wrong, the workers drop them and the share starts over.
template <ggml_type type, typename copier_t>
static __device__ __forceinline__ void decode_load(const product_desc & p, const decode_layout & l,
                                                           const decode_share & share, pipeline_state ring, const int guess) {
    constexpr int block_bytes = format_traits<type>::bytes;

    const copier_t copier(p, l, share);
    const int      pair_bytes = p.pair_rows() * p.row_bytes;

    int64_t channel_offset = p.ids ? guess * p.weight_strides[0] : p.channel_weights(share.channel);
    bool    waited         = false;

    decode_cursor cursor;
#pragma unroll 1
    for (int step = 0;; ++step, cursor.advance(p, l, share), ring.advance()) {
        if (!waited && (step == l.early_slots || !cursor.is_within(share))) {
            waited = true;
            ggml_cuda_pdl_sync();
            if (const int expert = p.ids ? warp_uniform(max(p.channel_expert(share.channel), 0)) : guess; expert != guess) {
                channel_offset = expert * p.weight_strides[0];
                cursor         = {};
            }
        }
        if (!cursor.is_within(share)) {
            break;
        }

        // Copies in flight delay every other access to L2, that of the activations too, so the ring fills gradually.
        if (step >= l.slots) {
            ring.wait_for_previous_lap(SLOT_EMPTIED);
        } else if (step >= l.slots_in_flight) {
            ring.wait(SLOT_FILLED - l.slots_in_flight * l.slot_bytes);
        }
        const int pair = cursor.pair - share.shift(cursor.pair);
        copier.copy(ring.stage, pair, channel_offset + int64_t(pair) * pair_bytes + cursor.block * block_bytes,
                    min(l.slot_blocks, p.blocks - cursor.block) * block_bytes, step == 0 || step >= l.slots);
    }
    cp_async_wait_all();
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
