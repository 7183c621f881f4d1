#pragma once

// The product of ternary weights and up to eight tokens, in one launch with one CTA on each SM.
// A somewhat larger batch is cut into groups of tokens, each with CTAs of its own.
//
// Reading the weights is nearly all of the work, so the kernel is built to keep HBM busy. A CTA takes tiles of 16 rows (scheduler.cuh).
// Its consumer warps split each tile along k, so that a warp needs only its own steps of the activations:
//
//                    k, in steps of 128 or 256 weights ->
//                  +------+------+- - -+-------+------+------+- -
//   8 row pairs    | warp | warp |     | warp  | warp | warp |        A row of fewer than 16 steps would leave warps idle.
//   of one tile    |  0   |  1   |     |  15   |  0   |  1   |        A stage then holds several tiles, each with warps of its own.
//                  +------+------+- - -+-------+------+------+- -
//
//   HBM --TMA or cp.async--> pipeline of weights --> 16 consumer warps --> pipeline of sums --> 1 or 3 epilogue warps --> dst
//         1 producer warp                                  ^
//                                  x --> quantized activations, each consumer fetching its own steps
//
// Shared memory, in this order:
//
//   stages of weights   | full | empty | first rows of all pairs | second rows of all pairs |   rows are row_pitch apart
//   3 stages of sums    | full | empty | lines of partial sums, by tile, token and pair      |
//   activations         | an x_layout for each tile of a stage, step and token               |
//
// Weights are constant, so with PDL the producer fills its pipeline while earlier kernels still run. A small launch takes only half
// of an SM for that reason: HBM then serves the next product during the gaps around this one. A product behind ternary_transform
// starts while that kernel runs instead. ../launch.cuh has the rule for PDL.

#include "consumer.cuh"
#include "epilogue.cuh"
#include "instance.cuh"
#include "producer.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

// Different warps take different stages, since a warp can set up only one barrier at a time.
static __device__ __forceinline__ void init_pipelines(const launch_layout & l, const pipeline_state & weights, const pipeline_state & sums,
                                                      const int warp) {
    const int consumer_threads = l.stage_pairs / TILE_PAIRS * l.warps_k.z * WARP_SIZE;
    if (warp < l.stages && elect_one()) {
        mbarrier_init(weights.begin + warp * l.stage_bytes + FULL_BARRIER, l.uses_tma ? 1 : WARP_SIZE);
        mbarrier_init(weights.begin + warp * l.stage_bytes + EMPTY_BARRIER, consumer_threads);
    }
    if (const uint32_t index = CONSUMER_WARPS - 1 - warp; index < SUM_STAGES) {
        const uint32_t stage = sums.begin + index * l.sum_stage_bytes;
        if (elect_one()) {
            mbarrier_init(stage + FULL_BARRIER, consumer_threads);
            mbarrier_init(stage + EMPTY_BARRIER, GGML_PAD(l.sum_lines, WARP_SIZE));
        }
        // The epilogue always adds up 16 entries, so those that no warp writes must be zero.
#pragma unroll 1
        for (int offset = STAGE_DATA + threadIdx.x % WARP_SIZE * sizeof(float4); l.warps_k.z < CONSUMER_WARPS && offset < l.sum_stage_bytes;
             offset += WARP_SIZE * sizeof(float4)) {
            shared_at<float4>(stage + offset) = {};
        }
    }
}

// Reads the CTA's id before the PDL wait, when it may not be written yet. One thread does so, since all warps need the same guess.
// The caller's next barrier frees `place` again.
static __device__ __forceinline__ int guess_expert(const product_desc & p, const cta_work & work, const uint32_t place) {
    if (threadIdx.x == 0) {
        shared_at<int>(place) = min(uint32_t(__ldcg(&p.channel_expert(work.channel))), uint32_t(p.experts - 1));
    }
    __syncthreads();
    return warp_uniform(shared_at<int>(place));
}

#endif // AMPERE_MMA_AVAILABLE

template <ggml_type type, int max_tokens, int planes, bool has_split_tiles>
__launch_bounds__(cta_shape<max_tokens>::threads, instance<type, max_tokens, planes, has_split_tiles>::ctas_per_sm)
static __global__ void ternary_decode(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT launch_products both,
                                      const TERNARY_GRID_CONSTANT launch_layout l) {
#ifdef AMPERE_MMA_AVAILABLE
    using self = instance<type, max_tokens, planes, has_split_tiles>;

    extern __shared__ uint4 decode_shared[];

    if (!l.awaits_ids) {
        trigger();
    }

    const int            warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const pipeline_state weights(warp_uniform<uint32_t>(__cvta_generic_to_shared(decode_shared)), l.stages, l.stage_bytes);
    const pipeline_state sums(weights.end, SUM_STAGES, l.sum_stage_bytes);

    init_pipelines(l, weights, sums, warp);

    const bool           is_second = max_tokens == 1 && blockIdx.x >= both.first_cta_of_second;
    const product_desc & p         = both.products[is_second];
    const cta_work       work(p, l, blockIdx.x - (is_second ? both.first_cta_of_second : 0), has_split_tiles);

    const int guessed_expert = max_tokens == 1 && l.guesses_expert && !is_second ? guess_expert(p, work, weights.begin + STAGE_DATA) : 0;
    __syncthreads();

    if (l.awaits_ids) {
        ggml_cuda_pdl_sync();
        trigger();
    }
    if (warp < CONSUMER_WARPS) {
        consume<self>(p, l, work, weights, sums, warp, guessed_expert);
        return;
    }

    const int epilogue_thread = threadIdx.x - (CONSUMER_WARPS + 1) * WARP_SIZE;
    if (warp > CONSUMER_WARPS) {
        if (epilogue_thread < GGML_PAD(l.sum_lines, WARP_SIZE)) {
            epilogue<self>(p, l, work, epilogue_thread).run(l, work, sums);
        }
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    } else if (l.uses_tma) {
        produce<type, tma_copier>(p, l, work, weights, guessed_expert);
        prefetch_next(trigger.next);
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    } else {
        produce<type, cp_async_copier<type>>(p, l, work, weights, guessed_expert);
    }
#else
    GGML_UNUSED_VARS(trigger, both, l);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::decode
