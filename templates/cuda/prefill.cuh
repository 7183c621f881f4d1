#pragma once

// The product of ternary weights and many tokens, with wgmma on Hopper and mma.sync elsewhere.
//
// A CUDA block works through tiles of 128 rows and `width` tokens, one block of weights in each step. Two warpgroups decode
// digits straight into the MMA's registers and scale the integer results, while other warps copy the operands of later steps.
// No CUDA block waits for another: tiles that are split along k go through scratch memory and ternary_sum_splits.

#include "prefill-load.cuh"
#include "prefill-multiply.cuh"

template <ggml_type type, int width>
__launch_bounds__(TERNARY_PREFILL_THREADS, 1)
static __global__ void ternary_prefill(const TERNARY_GRID_CONSTANT ternary_product      p,
                                       const TERNARY_GRID_CONSTANT ternary_prefill_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using stage = ternary_prefill_stage<type, width>;
    using tile  = ternary_staged_tile<width>;

    extern __shared__ __align__(1024) uint8_t ternary_prefill_memory[];

    ggml_cuda_pdl_lc();

    const int          warp = ternary_uniform(threadIdx.x / WARP_SIZE);
    const ternary_ring ring(ternary_uniform<uint32_t>(__cvta_generic_to_shared(ternary_prefill_memory)), grid.stages, sizeof(stage));
    const ternary_ring staging(ring.end + TERNARY_PRESET_FACTORS_BYTES, 1, sizeof(tile));

    if (warp < grid.stages && ternary_elect()) {
        const uint32_t slot = ring.begin + warp * sizeof(stage);
        ternary_barrier_init(slot + offsetof(stage, loaded), TERNARY_PREFILL_LOADERS * WARP_SIZE + TERNARY_OPERAND_ARRIVALS);
        ternary_barrier_init(slot + offsetof(stage, consumed), TERNARY_PREFILL_WORKERS);
    }
    if (warp == TERNARY_PREFILL_MAX_STAGES && grid.staged && ternary_elect()) {
        ternary_barrier_init(staging.slot + offsetof(tile, filled), TERNARY_PREFILL_WORKERS);
        ternary_barrier_init(staging.slot + offsetof(tile, ready), TERNARY_PREFILL_STORERS * WARP_SIZE);
    }
#ifdef TERNARY_WGMMA_AVAILABLE
    static_assert(TERNARY_PRESET_FACTORS_BYTES == TERNARY_PREFILL_THREADS * sizeof(uint32_t), "each thread writes one word");
    const bool first_word                                               = threadIdx.x % 64 < 32 && threadIdx.x % 4 == 0;
    ternary_shared<uint32_t>(ring.end + threadIdx.x * sizeof(uint32_t)) = first_word ? ternary_operand_layout<type>::preset_factors : 0;
    ternary_fence_async();
#endif // TERNARY_WGMMA_AVAILABLE
    __syncthreads();

    constexpr int first_loader = TERNARY_PREFILL_WORKERS / WARP_SIZE;
    constexpr int first_storer = first_loader + TERNARY_PREFILL_LOADERS;
    if (warp < first_loader) {
        ternary_take_registers<224>();
        ternary_prefill_multiply<type, width>(p, grid, ring, staging);
    } else if (warp < first_storer) {
        ternary_give_up_registers<40>();
        ternary_prefill_load_weights<type, width>(p, grid, ring, threadIdx.x - TERNARY_PREFILL_WORKERS);
    } else {
        ternary_give_up_registers<24>();
        if (warp == first_storer + TERNARY_PREFILL_STORERS) {
            ternary_prefill_load_activations<type, width>(p, grid, ring);
        } else if (grid.staged) {
            ternary_prefill_store_tiles<width>(p, grid, staging, warp - first_storer);
        }
    }
#else
    GGML_UNUSED_VARS(p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// Adds up the parts of each split tile in a fixed order, and its bias. A thread takes two of a worker's accumulators.
template <int width>
__launch_bounds__(TERNARY_PREFILL_WORKERS)
static __global__ void ternary_sum_splits(const TERNARY_GRID_CONSTANT ternary_product      p,
                                          const TERNARY_GRID_CONSTANT ternary_prefill_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    ggml_cuda_pdl_lc();

    const int first_part = blockIdx.x * grid.splits.z;
    const int first      = 2 * blockIdx.y;

    const ternary_prefill_job<width> job(p, grid, grid.whole_tiles + first_part);
    const ternary_pair               pair = job.pair(p, threadIdx.x / TERNARY_LANES);

    ggml_cuda_pdl_sync();

    const ternary_columns columns = job.dense_columns(p, grid, 2 * (threadIdx.x % TERNARY_LANES) + ternary_columns::offset(first));

    float2 biases[2] = {};
    pair.load_biases(biases, columns);

    float2 sums[2] = {};
#pragma unroll 4
    for (int part = first_part; part < first_part + int(grid.splits.z); ++part) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float2 value = grid.parts[(part * (width / 4) + first + i) * TERNARY_PREFILL_WORKERS + threadIdx.x];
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
    GGML_UNUSED_VARS(p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}
