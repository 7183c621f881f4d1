#pragma once

// The warp of the decode kernel that copies weights into the ring.

#include "decode-layout.cuh"

#ifdef AMPERE_MMA_AVAILABLE

// Copies a slot with cp.async, four lanes to a row. Slots lie a multiple of 16 bytes apart, so a row's skew is the same in each.
template <ggml_type type>
class ternary_chunk_copier {
    static constexpr int step        = TERNARY_LANES * TERNARY_CHUNK;
    static constexpr int panel_bytes = TERNARY_DECODE_WORKERS * ternary_format<type>::bytes;

    const ternary_decode_layout & l;

    const int    first = threadIdx.x % TERNARY_LANES * TERNARY_CHUNK;
    uint32_t     dst;
    int          pair_bytes;
    const char * rows[2];
    int          pairs_left[2];

    // `src` and `bytes` count from the lane's first chunk.
    static __device__ __forceinline__ void copy_row(const uint32_t dst, const char * src, const int bytes, const int row_bytes) {
        asm("" : "+l"(src)); // or the compiler repeats the sums that gave it for every copy
#pragma unroll
        for (int offset = 0; offset < panel_bytes + TERNARY_CHUNK; offset += step) {
            if (offset % (4 * step) == 0 && offset >= row_bytes + TERNARY_CHUNK) {
                break; // short rows skip the predicated copies
            }
            if (offset < bytes) {
                cp_async_cg_16<128>(dst + offset, src + offset);
            }
        }
    }

  public:
    __device__ ternary_chunk_copier(const ternary_product & p, const ternary_decode_layout & l, const ternary_decode_share & share) : l(l) {
        const int          group = threadIdx.x % WARP_SIZE / TERNARY_LANES;
        const ternary_pair pair  = share.pair(p, group);

        dst        = ternary_keep(TERNARY_SLOT_CONTENTS + group * l.pitch + first);
        pair_bytes = p.pair_rows() * p.row_bytes;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            rows[side]       = pair.weights(side);
            pairs_left[side] = ternary_keep(pair.pairs_left(side));
        }
    }

    __device__ __forceinline__ void copy(const uint32_t slot, const int first_pair, const int64_t offset, const int bytes, bool) const {
        int team = 0;
#pragma unroll 1
        do {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const char * row = rows[side] + (offset + team * pair_bytes);
                copy_row(slot + dst + (side * l.slot_pairs + team) * l.pitch, ternary_chunk_of(row) + first,
                         first_pair + team < pairs_left[side] ? ternary_skew(row) + bytes - first : 0, bytes);
            }
            team += TERNARY_DECODE_PAIRS;
        } while (team < l.slot_pairs);
        ternary_barrier_arrive_after_copies(slot + TERNARY_SLOT_FILLED);
    }
};

// cp.async takes a cycle of the shared memory for every 32 bytes, more than the workers' own loads. A bulk copy does not,
// but it takes several instructions for each row, so it serves only long ones. Needs Hopper or later.
class ternary_bulk_copier {
    const ternary_pair pair;
    const int          pitch;
    const int          pair_bytes;
    const bool         skewed;

  public:
    __device__ ternary_bulk_copier(const ternary_product & p, const ternary_decode_layout & l, const ternary_decode_share & share)
        : pair(share.pair(p, 0)), pitch(l.pitch), pair_bytes(p.pair_rows() * p.row_bytes), skewed(l.skewed) {}

    __device__ __forceinline__ void copy(const uint32_t slot, const int first_pair, const int64_t offset, const int bytes,
                                         const bool fence) const {
        if (!ternary_elect()) {
            return;
        }
        if (fence) {
            ternary_fence_async(); // or the copies overtake the barriers' set-up, or reads of the slot that are still queued
        }

        const char * rows[2] = { pair.weights(0) + offset, pair.weights(1) + offset };

        int        total    = 0;
        const auto copy_row = [&](const int side, const int i, const bool has_skew) {
            const char * row  = rows[side] + uint32_t(i * pair_bytes);
            const int    size = has_skew ? GGML_PAD(ternary_skew(row) + bytes, TERNARY_CHUNK) : bytes;
            ternary_bulk_copy(slot + TERNARY_SLOT_CONTENTS + (side * TERNARY_DECODE_PAIRS + i) * pitch,
                              has_skew ? ternary_chunk_of(row) : row, size, slot + TERNARY_SLOT_FILLED);
            total += size;
        };
        const auto copy_tile = [&](const bool has_skew) {
#pragma unroll
            for (int i = 0; i < 2 * TERNARY_DECODE_PAIRS; ++i) {
                copy_row(i % 2, i / 2, has_skew);
            }
        };

        if (pair.pairs_left(1) - first_pair < TERNARY_DECODE_PAIRS) {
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
        ternary_barrier_expect(slot + TERNARY_SLOT_FILLED, total);
    }
};

// With a guess, the early slots are those of the guessed expert. If that was wrong, the workers drop them and the share starts over.
template <ggml_type type, typename copier_t>
static __device__ __forceinline__ void ternary_decode_load(const ternary_product & p, const ternary_decode_layout & l,
                                                           const ternary_decode_share & share, ternary_ring ring, const int guess) {
    constexpr int block_bytes = ternary_format<type>::bytes;

    const copier_t copier(p, l, share);
    const int      pair_bytes = p.pair_rows() * p.row_bytes;

    int64_t channel_offset = p.ids ? guess * p.weight_strides[0] : p.channel_weights(share.channel);
    bool    waited         = false;

    ternary_decode_cursor cursor;
#pragma unroll 1
    for (int step = 0;; ++step, cursor.advance(p, l, share), ring.advance()) {
        if (!waited && (step == l.early_slots || !cursor.is_within(share))) {
            waited = true;
            ggml_cuda_pdl_sync();
            if (const int expert = p.ids ? ternary_uniform(max(p.channel_expert(share.channel), 0)) : guess; expert != guess) {
                channel_offset = expert * p.weight_strides[0];
                cursor         = {};
            }
        }
        if (!cursor.is_within(share)) {
            break;
        }

        // Copies in flight delay every other access to L2, that of the activations too, so the ring fills gradually.
        if (step >= l.slots) {
            ring.wait_for_last_round(TERNARY_SLOT_EMPTIED);
        } else if (step >= l.slots_in_flight) {
            ring.wait(TERNARY_SLOT_FILLED - l.slots_in_flight * l.slot_bytes);
        }
        const int pair = cursor.pair - share.shift(cursor.pair);
        copier.copy(ring.slot, pair, channel_offset + int64_t(pair) * pair_bytes + cursor.block * block_bytes,
                    min(l.slot_blocks, p.blocks - cursor.block) * block_bytes, step == 0 || step >= l.slots);
    }
    cp_async_wait_all();
}

#endif // AMPERE_MMA_AVAILABLE
