#pragma once

// The product of ternary weights and up to eight tokens, in one launch.
//
// A CUDA block takes tiles of 16 rows of one matrix. One warp copies them into a ring of slots, starting before the previous
// kernel has ended. A panel is 16 blocks of each row, and each worker warp takes one block of every panel: it quantizes the
// activations of those blocks, and hands its sums for each tile to the finishing warps through a second ring.
// Rows shorter than a panel would leave workers idle, so the workers then form teams and a slot holds a tile for each.

#include "epilogue.cuh"
#include "layout.cuh"
#include "producer.cuh"
#include "multiply.cuh"
#include "quantize.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type, int max_tokens, bool halves>
static __device__ __forceinline__ void decode_work(const product_desc & p, const decode_layout & l,
                                                           const decode_share & share, pipeline_state weights, pipeline_state sums,
                                                           const int warp, const int guess) {
    using format     = format_traits<type>;
    using multiplier = std::conditional_t<max_tokens == 1, one_token<type>, several_tokens<type, max_tokens>>;

    const decode_quantizer<type, max_tokens> quantizer; // first, since it loads a table

    const int   tokens = max_tokens == 1 ? 1 : p.tokens;
    const uint2 place  = fast_div_modulo(warp, l.panel); // team, column
    const int   first  = place.x * DECODE_PAIRS;
    if (first >= l.slot_pairs) {
        return;
    }

    const int      block_records = tokens * record_bytes(format::weights);
    const uint32_t records       = sums.end + place.x * p.blocks * block_records;

    uint32_t blocks[2];

    // The offsets of the lane's two blocks in a slot.
    const auto find_blocks = [&](const int expert) {
        const int group = fresh_lane() / DECODER_LANES;

        blocks[0] = SLOT_CONTENTS + (first + group) * l.pitch + place.y * format::bytes;
        blocks[1] = blocks[0] + l.slot_pairs * l.pitch;
        if (l.skewed) {
            const row_pair pair           = share.pair(p, group);
            const int64_t      channel_offset = p.ids ? expert * p.weight_strides[0] : p.channel_weights(share.channel);
            blocks[0] += misalignment(pair.weights(0) + channel_offset);
            blocks[1] += misalignment(pair.weights(1) + channel_offset);
        }
        blocks[0] = keep_in_register(blocks[0]);
        blocks[1] = keep_in_register(blocks[1]);
    };

    // An expert is known only after the wait, and its id arrives together with the activations.
    int expert = guess;
    if (max_tokens == 1) {
        find_blocks(guess);
        if (p.ids) {
            ggml_cuda_pdl_sync();
            expert = p.channel_expert(share.channel);
        }
    }
    quantizer.run(p, p.channel_x(share.channel) - (max_tokens > 1 ? share.repeated_tokens * p.token_stride : 0), records, place.y);

    if (max_tokens > 1) {
        find_blocks(0); // only now, since several tokens take every register
    } else if (warp_uniform(max(expert, 0)) != guess) {
        decode_cursor cursor;
#pragma unroll 1
        for (int step = 0; step < l.early_slots && cursor.is_within(share); ++step, cursor.advance(p, l, share), weights.advance()) {
            weights.wait(SLOT_FILLED);
            weights.arrive(SLOT_EMPTIED);
        }
        find_blocks(max(expert, 0));
    }

    multiplier operand(keep_in_register(threadIdx.x % DECODER_LANES), tokens);

    const uint32_t own_sums = SLOT_CONTENTS + place.x * tokens * SUMS_TOKEN_BYTES + place.y * sizeof(float2);

    const auto hand_over = [&] {
        sums.wait_for_previous_lap(SLOT_EMPTIED);
        operand.hand_over(sums.stage + own_sums);
        sums.arrive(SLOT_FILLED);
        sums.advance();
    };
    const auto for_each_tile = [&](const auto multiply) {
        int left = share.steps;
#pragma unroll 1
        do {
            multiply();
            hand_over();
        } while (--left > 0);
    };
    if (!halves && p.blocks <= DECODE_WORKERS) {
        operand.load(records + place.y * block_records);
        for_each_tile([&] {
            weights.wait(SLOT_FILLED);
            operand.multiply(weights.stage, blocks);
            weights.arrive(SLOT_EMPTIED);
            weights.advance();
        });
        return;
    }

    const auto multiply_panels = [&](const auto & rows) {
        int block = place.y;
        int end   = 0;
#pragma unroll 1
        do {
            end = min(end + l.slot_blocks, p.blocks);
            weights.wait(SLOT_FILLED);
#pragma unroll 1
            for (uint32_t panel = weights.stage; block < end;
                 block += DECODE_WORKERS, panel += DECODE_WORKERS * format::bytes) {
                operand.load(records + block * block_records);
                operand.multiply(panel, rows);
            }
            weights.arrive(SLOT_EMPTIED);
            weights.advance();
        } while (end < p.blocks);
    };
    for_each_tile([&] { multiply_panels(blocks); });

    // With one channel and one matrix, a CUDA block's turn is its index. Asking the share would hold registers throughout.
    if (const int turn = blockIdx.x; halves && turn < 2 * l.halved_tiles) {
        const uint32_t row[] = { turn < l.halved_tiles ? blocks[0] : blocks[1] };
        multiply_panels(row);
        hand_over();
    }
}

#endif // AMPERE_MMA_AVAILABLE

// The most tokens with which the kernel leaves registers for the next launch. Older GPUs start no launch early,
// and for later ones ptxas needs more registers.
#if __CUDA_ARCH__ > GGML_CUDA_CC_HOPPER
constexpr int DECODE_SHARING_TOKENS = 1;
#elif __CUDA_ARCH__ == GGML_CUDA_CC_HOPPER
constexpr int DECODE_SHARING_TOKENS = DECODE_FEW_TOKENS;
#else
constexpr int DECODE_SHARING_TOKENS = 0;
#endif // __CUDA_ARCH__ > GGML_CUDA_CC_HOPPER

// Halved tiles have instances of their own, since even unused they would slow each launch by 40 ns.
template <ggml_type type, int max_tokens, bool halves>
__launch_bounds__(decode_shape<max_tokens>::threads,
                  max_tokens <= DECODE_SHARING_TOKENS && format_traits<type>::is_lean ? 2 : 1)
static __global__ void ternary_decode(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT decode_products both,
                                      const TERNARY_GRID_CONSTANT decode_layout   l) {
#ifdef AMPERE_MMA_AVAILABLE
    extern __shared__ uint4 decode_shared[];

    // The next launch may take the same ids, and should guess its experts only once they are written.
    if (!l.await_ids) {
        trigger();
    }

    const int          warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const pipeline_state weights(warp_uniform<uint32_t>(__cvta_generic_to_shared(decode_shared)), l.slots, l.slot_bytes);
    const pipeline_state sums(weights.end, DECODE_SUMS_SLOTS, l.sums_slot_bytes);

    // A warp can set up only one barrier at a time.
    const int workers = l.slot_pairs / DECODE_PAIRS * l.panel.z * WARP_SIZE;
    if (warp < l.slots && elect_one()) {
        mbarrier_init(weights.begin + warp * l.slot_bytes + SLOT_FILLED, l.bulk_copies ? 1 : WARP_SIZE);
        mbarrier_init(weights.begin + warp * l.slot_bytes + SLOT_EMPTIED, workers);
    }
    if (const uint32_t index = DECODE_WORKERS - 1 - warp; index < DECODE_SUMS_SLOTS) {
        const uint32_t slot = sums.begin + index * l.sums_slot_bytes;
        if (elect_one()) {
            mbarrier_init(slot + SLOT_FILLED, workers);
            mbarrier_init(slot + SLOT_EMPTIED, GGML_PAD(l.finishers, WARP_SIZE));
        }
#pragma unroll 1
        for (int offset = SLOT_CONTENTS + threadIdx.x % WARP_SIZE * sizeof(float4);
             l.panel.z < DECODE_WORKERS && offset < l.sums_slot_bytes; offset += WARP_SIZE * sizeof(float4)) {
            shared_at<float4>(slot + offset) = {};
        }
    }

    const bool                 second = max_tokens == 1 && blockIdx.x >= both.first_of_second;
    const product_desc &    p      = both.products[second];
    const decode_share share(p, l, blockIdx.x - (second ? both.first_of_second : 0), halves);

    // Read before it may have been written, an id is a guess. It must not stay in L1, and all warps must have the same.
    int guess = 0;
    if (max_tokens == 1 && l.guess_expert && !second) {
        const uint32_t place = weights.begin + SLOT_CONTENTS; // free until the next barrier
        if (threadIdx.x == 0) {
            shared_at<int>(place) = min(uint32_t(__ldcg(&p.channel_expert(share.channel))), uint32_t(p.experts - 1));
        }
        __syncthreads();
        guess = warp_uniform(shared_at<int>(place));
    }
    __syncthreads();

    if (l.await_ids) {
        ggml_cuda_pdl_sync();
        trigger();
    }
    if (warp < DECODE_WORKERS) {
        decode_work<type, max_tokens, halves>(p, l, share, weights, sums, warp, guess);
        return;
    }

    const int finisher = threadIdx.x - (DECODE_WORKERS + 1) * WARP_SIZE;
    if (warp > DECODE_WORKERS) {
        if (finisher < GGML_PAD(l.finishers, WARP_SIZE)) {
            decode_finisher<type, max_tokens>(p, l, share, finisher).run(share, sums);
        }
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    } else if (l.bulk_copies) {
        decode_load<type, tma_copier>(p, l, share, weights, guess);
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    } else {
        decode_load<type, cp_async_copier<type>>(p, l, share, weights, guess);
    }
#else
    GGML_UNUSED_VARS(trigger, both, l);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary
