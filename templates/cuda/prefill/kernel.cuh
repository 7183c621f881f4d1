#pragma once

// The product of ternary weights and many tokens, with wgmma on Hopper and mma.sync elsewhere.
//
// A CUDA block works through tiles of 128 rows and `width` tokens, one block of weights in each step. Two warpgroups decode
// digits straight into the MMA's registers and scale the integer results, while other warps copy the operands of later steps.
// No CUDA block waits for another: tiles that are split along k go through scratch memory and ternary_sum_splits.

#include "producer.cuh"
#include "consumer.cuh"

namespace ggml_ternary {

template <ggml_type type, int width>
__launch_bounds__(PREFILL_THREADS, 1)
static __global__ void ternary_prefill(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc      p,
                                       const TERNARY_GRID_CONSTANT prefill_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using stage = prefill_stage<type, width>;
    using tile  = staged_tile<width>;

    extern __shared__ __align__(1024) uint8_t prefill_memory[];

    trigger();

    const int          warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const pipeline_state ring(warp_uniform<uint32_t>(__cvta_generic_to_shared(prefill_memory)), grid.stages, sizeof(stage));
    const pipeline_state staging(ring.end + PRESET_FACTORS_BYTES, 1, sizeof(tile));

    if (warp < grid.stages && elect_one()) {
        const uint32_t slot = ring.begin + warp * sizeof(stage);
        mbarrier_init(slot + offsetof(stage, loaded), PREFILL_LOADERS * WARP_SIZE + OPERAND_ARRIVALS);
        mbarrier_init(slot + offsetof(stage, consumed), PREFILL_WORKERS);
    }
    if (warp == PREFILL_MAX_STAGES && grid.staged && elect_one()) {
        mbarrier_init(staging.stage + offsetof(tile, filled), PREFILL_WORKERS);
        mbarrier_init(staging.stage + offsetof(tile, ready), PREFILL_STORERS * WARP_SIZE);
    }
#ifdef TERNARY_WGMMA_AVAILABLE
    static_assert(PRESET_FACTORS_BYTES == PREFILL_THREADS * sizeof(uint32_t), "each thread writes one word");
    const bool first_word                                               = threadIdx.x % 64 < 32 && threadIdx.x % 4 == 0;
    shared_at<uint32_t>(ring.end + threadIdx.x * sizeof(uint32_t)) = first_word ? operand_layout<type>::preset_factors : 0;
    fence_proxy_async();
#endif // TERNARY_WGMMA_AVAILABLE
    __syncthreads();

    constexpr int first_loader = PREFILL_WORKERS / WARP_SIZE;
    constexpr int first_storer = first_loader + PREFILL_LOADERS;
    if (warp < first_loader) {
        setmaxnreg_inc<224>();
        prefill_multiply<type, width>(p, grid, ring, staging);
    } else if (warp < first_storer) {
        setmaxnreg_dec<40>();
        prefill_load_weights<type, width>(p, grid, ring, threadIdx.x - PREFILL_WORKERS);
    } else {
        setmaxnreg_dec<24>();
        if (warp == first_storer + PREFILL_STORERS) {
            prefill_load_activations<type, width>(p, grid, ring);
        } else if (grid.staged) {
            prefill_store_tiles<width>(p, grid, staging, warp - first_storer);
        }
    }
#else
    GGML_UNUSED_VARS(trigger, p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// Adds up the parts of each split tile in a fixed order, and its bias. A thread takes two of a worker's accumulators.
template <int width>
__launch_bounds__(PREFILL_WORKERS)
static __global__ void ternary_sum_splits(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc      p,
                                          const TERNARY_GRID_CONSTANT prefill_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    trigger();

    const int first_part = blockIdx.x * grid.splits.z;
    const int first      = 2 * blockIdx.y;

    const prefill_job<width> job(p, grid, grid.whole_tiles + first_part);
    const row_pair               pair = job.pair(p, threadIdx.x / DECODER_LANES);

    ggml_cuda_pdl_sync();

    const column_range columns = job.dense_columns(p, grid, 2 * (threadIdx.x % DECODER_LANES) + column_range::offset(first));

    float2 biases[2] = {};
    pair.load_biases(biases, columns);

    float2 sums[2] = {};
#pragma unroll 4
    for (int part = first_part; part < first_part + int(grid.splits.z); ++part) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float2 value = grid.parts[(part * (width / 4) + first + i) * PREFILL_WORKERS + threadIdx.x];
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

} // namespace ggml_ternary
