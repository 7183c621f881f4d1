#pragma once

// The decode kernel's server warps: they bring the workers their weights and take their sums to dst.

#include "decode-layout.cuh"
#include "decode-quantize.cuh"

#ifdef AMPERE_MMA_AVAILABLE

// Follows one of a slot's barriers through the steps. Skipping a step would confuse the parity of a later one.
template <int barrier>
struct ternary_progress {
    ternary_ring ring;
    int          steps = 0;

    __device__ __forceinline__ void wait_for(const int count) {
#pragma unroll 1
        for (; steps < count; ++steps, ring.advance()) {
            ring.wait(barrier);
        }
    }
};

template <ggml_type type>
class ternary_decode_server {
    using format = ternary_format<type>;

    static constexpr int lanes = WARP_SIZE / TERNARY_DECODE_PAIRS; // that copy one row

    const ternary_product &       p;
    const ternary_decode_layout & l;
    const ternary_decode_share &  share;

    const int thread = threadIdx.x - TERNARY_DECODE_WORKERS * WARP_SIZE;
    const int side   = thread / WARP_SIZE;

    ternary_ring                            ring;
    int                                     steps = 0;
    ternary_progress<TERNARY_SLOT_LOADED>   loaded;
    ternary_progress<TERNARY_SLOT_CONSUMED> consumed;

    // Copies in flight delay every other access to L2, that of the activations too, so the ring fills gradually.
    __device__ __forceinline__ void wait_for_slot() {
        if (steps == l.early_slots) {
            ggml_cuda_pdl_sync();
        }
        if (steps < l.slots) {
            loaded.wait_for(steps + 1 - l.slots_in_flight);
        } else {
            consumed.wait_for(steps + 1 - l.slots);
        }
    }

    // Each warp copies one side of the pairs.
    __device__ __forceinline__ void load(const int round, const int64_t channel_offset) {
        const int group = thread % WARP_SIZE / lanes;
        const int first = thread % lanes * TERNARY_CHUNK;

        // Tiles and panels lie a multiple of 16 bytes apart, so a row's skew is the same in each.
        const ternary_pair pair = share.pair(p, round + group);

        const char *   row        = pair.weights(side) + channel_offset;
        const int      pair_bytes = pair.rows_to_next() * p.row_bytes;
        const int      pairs      = min(l.round_pairs, share.pairs - round);
        const int      own_pairs  = min(pairs - group, pair.pairs_left(side));
        const uint32_t dst        = TERNARY_SLOT_ROWS + (side * l.slot_pairs + group) * l.pitch + first;

#pragma unroll 1
        for (int panel = 0; panel < p.blocks; panel += l.panel.z) {
            const char * origin = ternary_chunk_of(row) + first + panel * format::bytes;
            const int    bytes  = ternary_skew(row) + min(int(l.panel.z), p.blocks - panel) * format::bytes - first;
#pragma unroll 1
            for (int tile = 0; tile < pairs; tile += l.slot_pairs, ++steps, ring.advance()) {
                wait_for_slot();
#pragma unroll 1
                for (int team = 0; team < min(l.slot_pairs, own_pairs - tile); team += TERNARY_DECODE_PAIRS) {
                    copy_row(ring.slot + dst + team * l.pitch, origin + int64_t(tile + team) * pair_bytes, bytes);
                }
                if (steps == 0) {
                    ternary_sync_threads(TERNARY_BARRIERS_READY, TERNARY_DECODE_THREADS);
                }
                ternary_barrier_arrive_after_copies(ring.slot + TERNARY_SLOT_LOADED);
                ring.arrive(TERNARY_SLOT_LOADED); // for the sums that this thread has read, which the workers may now overwrite
            }
        }
    }

    __device__ __forceinline__ void copy_row(const uint32_t dst, const char * src, const int bytes) const {
        asm("" : "+l"(src)); // or the compiler repeats the sums that gave it for every copy
#pragma unroll
        for (int offset = 0; offset < ternary_row_pitch(TERNARY_DECODE_WORKERS * format::bytes); offset += lanes * TERNARY_CHUNK) {
            if (offset == 4 * lanes * TERNARY_CHUNK && l.pitch <= offset) {
                break; // short rows skip the predicated copies
            }
            if (offset < bytes) {
                cp_async_cg_16<128>(dst + offset, src + offset);
            }
        }
    }

    // A thread finishes one pair of one token at a time. All that it can do ahead comes before the wait for the round's end.
    __device__ __forceinline__ void finish(const int round, const uint32_t sums, const int end_step) {
        const int pairs = min(l.round_pairs, share.pairs - round);

        ggml_cuda_pdl_sync();
        const int expert = p.ids ? p.channel_expert(share.channel) : 0;
#pragma unroll 1
        for (int result = thread; result - thread < GGML_PAD(pairs, TERNARY_DECODE_PAIRS) * p.tokens;
             result += TERNARY_DECODE_SERVERS * WARP_SIZE) {
            const uint2 place   = fast_div_modulo(result / TERNARY_DECODE_PAIRS, l.tokens); // tile, token
            const int   index   = place.x * TERNARY_DECODE_PAIRS + result % TERNARY_DECODE_PAIRS;
            const int   column  = share.channel * p.tokens + place.y;
            const bool  present = index < pairs && expert >= 0;

            const ternary_pair pair = share.pair(p, round + index);

            float2 values[1] = {};
            pair.load_biases(values, ternary_columns{ p.ids ? expert : column, present });

            // Workers that a short row does without count as zero.
            const uint32_t parts = sums + result * TERNARY_SUMS_PITCH;
#pragma unroll 1
            for (int worker = l.panel.z; worker < TERNARY_DECODE_WORKERS && present && round < 2 * l.round_pairs; ++worker) {
                ternary_shared<float2>(parts + worker * sizeof(float2)) = { 0.0f, 0.0f };
            }

            float factor = 1.0f;
            if (p.norm_weights) {
                consumed.wait_for(1);
                factor = ternary_decode_norm_factor<type>(p, ring.end, place.y);
            }
            consumed.wait_for(end_step);

            if (present) {
                float4 sum = ternary_shared<float4>(parts);
#pragma unroll
                for (int worker = 2; worker < TERNARY_DECODE_WORKERS; worker += 2) {
                    const float4 two = ternary_shared<float4>(parts + worker * sizeof(float2));
                    sum              = { sum.x + two.x, sum.y + two.y, sum.z + two.z, sum.w + two.w };
                }
                values[0].x += factor * (sum.x + sum.z);
                values[0].y += factor * (sum.y + sum.w);
            }
            pair.store(values, ternary_columns{ column, index < pairs });
        }
    }

  public:
    __device__ ternary_decode_server(const ternary_product & p, const ternary_decode_layout & l, const ternary_decode_share & share,
                                     const ternary_ring ring)
        : p(p), l(l), share(share), ring(ring), loaded{ ring }, consumed{ ring } {}

    // A round is finished after the next one is loaded and before the one after that, which overwrites its sums.
    __device__ __forceinline__ void run() {
        if (!p.constant_weights || p.ids) {
            ggml_cuda_pdl_sync();
        }
        const int64_t channel_offset = p.channel_weights(share.channel);

        int set = l.sums_bytes;
#pragma unroll 1
        for (int round = 0; round < share.pairs + l.round_pairs; round += l.round_pairs, set ^= l.sums_bytes) {
            const int end_of_previous = steps;
            if (round < share.pairs) {
                load(round, channel_offset);
            }
            if (round > 0) {
                finish(round - l.round_pairs, ring.end + l.records_bytes + set, end_of_previous);
            }
        }
        cp_async_wait_all();
    }
};

#endif // AMPERE_MMA_AVAILABLE
