#pragma once

// The product of ternary weights and many tokens on the int8 tensor cores: wgmma on Hopper, and mma.sync elsewhere.
//
// One CTA on each SM works through tiles of 128 rows and `width` tokens (scheduler.cuh), in steps along k (step.cuh).
// The weights are the MMA's A operand, and are decoded straight into its registers. The activations are B, in shared memory.
//
//   weights ---- cp.async ----> +----------+     8 consumer warps           +-------------+     3 epilogue warps
//                4 warps        | pipeline | --> decode, multiply, scale -> | staged tile | --> dst
//   operands --- TMA ---------> +----------+     16 rows for each warp      +-------------+ <-- residual
//   from ternary_quantize, 1 warp                       |
//                                                       +--> dst, for a CTA's last tile; scratch memory, for a split one
//
// Those are Hopper's numbers of warps. Elsewhere two copy weights, one is the epilogue, and cp.async takes TMA's place.
//
// Shared memory, in this order (layout.cuh):
//
//   2 to 8 stages    | operand: quants, presets, scales | one step of 128 rows, as stored | full | empty |
//   preset factors   | a constant matrix, for wgmma only |
//   staged tile      | empty | full | 128 floats for each token |      if the launch has room and a use for it
//
// With PDL the weights are fetched while ternary_quantize still runs. ../launch.cuh has the rule for that. No CTA waits for another:
// the parts of a tile that is split along k are added up by a later launch, ternary_sum_splits.

#include "consumer.cuh"
#include "producer.cuh"

namespace ggml_ternary::prefill {

#ifdef TERNARY_WGMMA_AVAILABLE
static __device__ __forceinline__ void write_preset_factors(const uint32_t address) {
    static_assert(PRESET_FACTORS_BYTES == CTA_THREADS * sizeof(uint32_t), "each thread writes one word");

    const uint32_t offset = threadIdx.x * sizeof(uint32_t);

    shared_at<uint32_t>(address + offset) = preset_code::factors(offset / WGMMA_CORE_BYTES % 2, threadIdx.x % 4);
    fence_proxy_async();
}
#endif // TERNARY_WGMMA_AVAILABLE

template <typename step, int width>
__launch_bounds__(CTA_THREADS, 1)
static __global__ void ternary_prefill(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p,
                                       const TERNARY_GRID_CONSTANT job_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using stage = stage_layout<step, width>;
    using tile  = staged_tile<width>;

    extern __shared__ __align__(1024) uint8_t prefill_memory[];

    trigger();

    const int            warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const pipeline_state pipeline(warp_uniform<uint32_t>(__cvta_generic_to_shared(prefill_memory)), grid.stages, sizeof(stage));
    const pipeline_state staging(pipeline.end + PRESET_FACTORS_BYTES, 1, sizeof(tile));

    if (warp < grid.stages && elect_one()) {
        const uint32_t own_stage = pipeline.begin + warp * sizeof(stage);
        mbarrier_init(own_stage + offsetof(stage, full), WEIGHT_WARPS * WARP_SIZE + OPERAND_ARRIVALS);
        mbarrier_init(own_stage + offsetof(stage, empty), CONSUMER_THREADS);
    }
    if (warp == MAX_STAGES && grid.has_staged_tiles && elect_one()) {
        mbarrier_init(staging.stage + offsetof(tile, full), CONSUMER_THREADS);
        mbarrier_init(staging.stage + offsetof(tile, empty), EPILOGUE_WARPS * WARP_SIZE);
    }
#ifdef TERNARY_WGMMA_AVAILABLE
    write_preset_factors(pipeline.end);
#endif // TERNARY_WGMMA_AVAILABLE
    __syncthreads();

    if constexpr (needs_wgmma<step, width> && !HAS_WGMMA) {
        GGML_UNUSED(p);
        NO_DEVICE_CODE;
    } else if (warp < FIRST_WEIGHT_WARP) {
        setmaxnreg_inc<CONSUMER_REGISTERS>();
        consume<step, width>(p, grid, pipeline, staging);
    } else if (warp < FIRST_EPILOGUE_WARP) {
        setmaxnreg_dec<WEIGHT_REGISTERS>();
        produce_weights<step, width>(p, grid, pipeline, threadIdx.x - CONSUMER_THREADS);
    } else {
        setmaxnreg_dec<OTHER_REGISTERS>();
        if (warp == OPERAND_WARP) {
            produce_operands<step, width>(p, grid, pipeline);
        } else if (grid.has_staged_tiles) {
            store_staged_tiles<width>(p, grid, staging, warp - FIRST_EPILOGUE_WARP);
        }
    }
#else
    GGML_UNUSED_VARS(trigger, p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// The second half of split-K: adds up the parts of each split tile in a fixed order, and then its bias. The grid is the split tiles
// by their groups of eight tokens. A thread takes the two sums that the consumer with its index had among those tokens.
template <int width>
__launch_bounds__(CONSUMER_THREADS)
static __global__ void ternary_sum_splits(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p,
                                          const TERNARY_GRID_CONSTANT job_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    trigger();

    const int first_part = blockIdx.x * grid.splits.z;
    const int first_sum  = 2 * blockIdx.y;

    const tile_job<width> job(p, grid, grid.whole_tiles + first_part);
    const row_pair        pair = job.pair(p, threadIdx.x / DECODER_LANES);

    ggml_cuda_pdl_sync();

    const column_range columns = job.dense_columns(p, grid, 2 * (threadIdx.x % DECODER_LANES) + column_range::offset(first_sum));

    float2 biases[2] = {};
    pair.load_biases(biases, columns);

    float2 sums[2] = {};
#pragma unroll 4
    for (int part = first_part; part < first_part + int(grid.splits.z); ++part) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float2 value = grid.partial_sums[(part * (width / 4) + first_sum + i) * CONSUMER_THREADS + threadIdx.x];
            sums[i].x += value.x;
            sums[i].y += value.y;
        }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        sums[i] = { sums[i].x + biases[i].x, sums[i].y + biases[i].y };
    }
    pair.store(sums, columns);
#else
    GGML_UNUSED_VARS(trigger, p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::prefill
