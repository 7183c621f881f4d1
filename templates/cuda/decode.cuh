#pragma once

// The product of ternary weights and up to eight tokens, in one launch.
//
// A CUDA block takes a range of rows of one matrix, in tiles of 16. Two server warps copy a panel of each tile into a ring
// of slots, starting before the previous kernel has ended. Meanwhile the workers quantize all activations. Each then keeps one
// block of them in registers and multiplies it with that block of every tile. After each round of tiles the servers add up
// the workers' sums, always in the same order, and write dst.
// Rows shorter than a panel would leave workers idle, so the workers then form teams and a slot holds a tile for each.

#include "decode-layout.cuh"
#include "decode-multiply.cuh"
#include "decode-quantize.cuh"
#include "decode-serve.cuh"

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type, bool one_token>
static __device__ __forceinline__ void ternary_decode_work(const ternary_product & p, const ternary_decode_layout & l,
                                                           const ternary_decode_share & share, ternary_ring ring, const int warp,
                                                           const ternary_decode_quantizer<type> & quantizer) {
    using format     = ternary_format<type>;
    using multiplier = std::conditional_t<one_token, ternary_one_token<type>, ternary_eight_tokens<type>>;

    const int      tokens  = one_token ? 1 : p.tokens;
    const int      group   = threadIdx.x % WARP_SIZE / TERNARY_LANES;
    const int      lane    = ternary_keep(threadIdx.x % TERNARY_LANES);
    const uint2    place   = fast_div_modulo(warp, l.panel); // team, block
    const int      first   = place.x * TERNARY_DECODE_PAIRS;
    const uint32_t records = ring.end;

    if (p.ids) {
        ggml_cuda_pdl_sync();
    }

    uint32_t blocks[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const int skew = ternary_skew(share.pair(p, group).weights(side) + p.channel_weights(share.channel));
        blocks[side]   = ternary_keep(TERNARY_SLOT_ROWS + (side * l.slot_pairs + first + group) * l.pitch + skew + place.y * format::bytes);
    }

    quantizer.template run<one_token ? 3 : 4>(p, l, p.channel_x(share.channel), records, warp);
    ternary_sync_threads(TERNARY_RECORDS_READY, TERNARY_DECODE_WORKERS * WARP_SIZE);
    if (first >= l.slot_pairs) {
        return;
    }

    int set = 0;
#pragma unroll 1
    for (int round = 0; round < share.pairs; round += l.round_pairs, set ^= l.sums_bytes) {
        const uint32_t sums  = records + l.records_bytes + set;
        const int      pairs = min(l.round_pairs, share.pairs - round);
#pragma unroll 1
        for (int panel = 0; panel < p.blocks; panel += l.panel.z) {
            const int block = panel + place.y;
            if (block >= p.blocks) {
                for (int tile = 0; tile < pairs; tile += l.slot_pairs, ring.advance()) {
                    ring.wait(TERNARY_SLOT_LOADED);
                    ring.arrive(TERNARY_SLOT_CONSUMED);
                }
                break;
            }

            const multiplier operand(records + block * tokens * ternary_record_bytes(format::weights), tokens, lane);

            const int slot_pairs = ternary_uniform(l.slot_pairs);
            uint32_t  own        = sums + (first * tokens + group) * TERNARY_SUMS_PITCH + place.y * sizeof(float2);
            int       left       = pairs;
#pragma unroll 1
            do {
                ring.wait(TERNARY_SLOT_LOADED);
                operand.multiply(ring.slot, blocks, own, panel > 0);
                ring.arrive(TERNARY_SLOT_CONSUMED);
                ring.advance();
                own += slot_pairs * tokens * TERNARY_SUMS_PITCH;
                left -= slot_pairs;
            } while (left > 0);
        }
    }
}

constexpr int TERNARY_DECODE_LAUNCHES_PER_SM = 2;
#else
constexpr int TERNARY_DECODE_LAUNCHES_PER_SM = 1; // older GPUs have too few threads for two
#endif // AMPERE_MMA_AVAILABLE

template <ggml_type type, bool one_token>
__launch_bounds__(TERNARY_DECODE_THREADS, one_token ? TERNARY_DECODE_LAUNCHES_PER_SM : 1)
static __global__ void ternary_decode(const TERNARY_GRID_CONSTANT ternary_product p, const TERNARY_GRID_CONSTANT ternary_decode_layout l) {
#ifdef AMPERE_MMA_AVAILABLE
    extern __shared__ uint4 ternary_decode_shared[];

    ggml_cuda_pdl_lc();

    const ternary_decode_quantizer<type> quantizer; // first, since it loads a table

    const int          warp = ternary_uniform(threadIdx.x / WARP_SIZE);
    const ternary_ring ring(ternary_uniform(__cvta_generic_to_shared(ternary_decode_shared)), l.slots, l.slot_bytes);

    // A warp can set up only one barrier at a time.
    if (warp < l.slots && ternary_elect()) {
        const uint32_t slot = ring.begin + warp * l.slot_bytes;
        ternary_barrier_init(slot + TERNARY_SLOT_LOADED, 2 * TERNARY_DECODE_SERVERS * WARP_SIZE);
        ternary_barrier_init(slot + TERNARY_SLOT_CONSUMED, l.slot_pairs / TERNARY_DECODE_PAIRS * l.panel.z * WARP_SIZE);
    }

    // A CUDA block without rows keeps its SM's place, or the next launch would put two blocks there.
    const ternary_decode_share share(p, l);
    if (share.channel >= p.channels) {
        ggml_cuda_pdl_sync();
        return;
    }

    if (warp < TERNARY_DECODE_WORKERS) {
        ternary_signal_threads(TERNARY_BARRIERS_READY, TERNARY_DECODE_THREADS);
        ternary_decode_work<type, one_token>(p, l, share, ring, warp, quantizer);
    } else {
        ternary_decode_server<type>(p, l, share, ring).run();
    }
#else
    GGML_UNUSED_VARS(p, l);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}
