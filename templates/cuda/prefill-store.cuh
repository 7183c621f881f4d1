#pragma once

// All SMs finish their tiles at about the same time, and L2 takes a few steps to absorb them. So while there is a next tile,
// the workers leave a finished one in shared memory, and other warps write it out.

#include "prefill-layout.cuh"

#ifdef AMPERE_MMA_AVAILABLE

template <int width>
static __device__ __forceinline__ void ternary_prefill_stage_tile(const ternary_product & p, ternary_ring & ring,
                                                                  const float2 (&sums)[width / 4]) {
    using tile = ternary_staged_tile<width>;

    const int      pair  = threadIdx.x / TERNARY_LANES;
    const uint32_t first = ring.slot + offsetof(tile, values) + 2 * (threadIdx.x % TERNARY_LANES) * tile::pitch;

    ring.wait_for_last_round(offsetof(tile, emptied));
    if (p.gate) {
#pragma unroll
        for (int i = 0; i < width / 4; ++i) {
            ternary_shared<float>(first + pair * sizeof(float) + ternary_columns::offset(i) * tile::pitch) = p.glu(sums[i].y, sums[i].x);
        }
    } else {
#pragma unroll
        for (int i = 0; i < width / 4; ++i) {
            ternary_shared<float2>(first + pair * sizeof(float2) + ternary_columns::offset(i) * tile::pitch) = sums[i];
        }
    }
    ring.arrive(offsetof(tile, filled));
    ring.advance();
}

// A warp takes a token at a time, and a lane four rows of it.
template <int width>
static __device__ __forceinline__ void ternary_prefill_store_tiles(const ternary_product & p, const ternary_prefill_grid & grid,
                                                                   ternary_ring ring, const int warp) {
    using tile = ternary_staged_tile<width>;

    constexpr int rounds = (width + TERNARY_PREFILL_STORERS * WARP_SIZE - 1) / (TERNARY_PREFILL_STORERS * WARP_SIZE);

    const int lane = threadIdx.x % WARP_SIZE;

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x, jobs = grid.count_jobs(); grid.is_staged(index, jobs); index += gridDim.x, ring.advance()) {
        const ternary_prefill_job<width> job(p, grid, index);
        const ternary_pair               pair = job.pair(p, 0);

        const bool has_rows = 4 * lane < min(TERNARY_PREFILL_PAIRS * pair.rows_to_next(), pair.matrix.rows - pair.row);
        const int  stride   = pair.matrix.rows * sizeof(float);
        char *     dst      = (char *) (pair.dst(0) + 4 * lane);
        uint32_t   src      = ring.slot + offsetof(tile, values) + warp * tile::pitch + lane * sizeof(float4);

#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            // Each lane finds the column of one of the warp's tokens. Those that have one come first.
            const int token  = (round * WARP_SIZE + lane) * TERNARY_PREFILL_STORERS + warp;
            const int column = token < width ? job.column(p, grid, token) : -1;
            const int count  = __popc(__ballot_sync(0xFFFFFFFF, column >= 0));

            ring.wait(offsetof(tile, filled));
#pragma unroll 2
            for (int i = 0; i < count; ++i, src += TERNARY_PREFILL_STORERS * tile::pitch) {
                float4 * at = (float4 *) (dst + int64_t(__shfl_sync(0xFFFFFFFF, column, i)) * stride);
                if (has_rows) {
                    *at = ternary_shared<float4>(src);
                }
            }
        }
        ring.arrive(offsetof(tile, emptied));
    }
}

#endif // AMPERE_MMA_AVAILABLE
