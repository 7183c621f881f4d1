#pragma once

// All SMs finish their tiles at about the same time, and L2 takes a few steps to absorb them. So while there is a next tile,
// the workers leave a finished one in shared memory, and other warps write it out. A residual is as large as the result, and
// comes in the same way while its tile is being multiplied.

#include "layout.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// Calls visit(i, address) for each of a worker's sums, in a tile with so many bytes for each pair.
template <int width, typename F>
static __device__ __forceinline__ void for_each_staged(const pipeline_state & ring, const int pair_bytes, const F visit) {
    using tile = staged_tile<width>;

    const uint32_t first = ring.stage + offsetof(tile, values) + 2 * (threadIdx.x % DECODER_LANES) * tile::pitch;

    ring.wait(offsetof(tile, ready));
#pragma unroll
    for (int i = 0; i < width / 4; ++i) {
        visit(i, first + threadIdx.x / DECODER_LANES * pair_bytes + column_range::offset(i) * tile::pitch);
    }
}

template <int width>
static __device__ __forceinline__ void prefill_add_residual(const pipeline_state & ring, float2 (&sums)[width / 4]) {
    for_each_staged<width>(ring, sizeof(float2), [&](const int i, const uint32_t at) {
        const float2 residual = shared_at<float2>(at);
        sums[i]               = { sums[i].x + residual.x, sums[i].y + residual.y };
    });
}

template <int width>
static __device__ __forceinline__ void prefill_stage_tile(const product_desc & p, pipeline_state & ring,
                                                                  const float2 (&sums)[width / 4]) {
    if (p.gate) {
        for_each_staged<width>(ring, sizeof(float),
                                       [&](const int i, const uint32_t at) { shared_at<float>(at) = p.glu(sums[i].y, sums[i].x); });
    } else {
        for_each_staged<width>(ring, sizeof(float2), [&](const int i, const uint32_t at) { shared_at<float2>(at) = sums[i]; });
    }
    ring.arrive(offsetof(staged_tile<width>, filled));
    ring.advance();
}

// A warp takes a token at a time, and a lane four rows of it.
template <int width>
static __device__ __forceinline__ void prefill_store_tiles(const product_desc & p, const prefill_grid & grid,
                                                                   pipeline_state ring, const int warp) {
    using tile = staged_tile<width>;

    constexpr int rounds    = (width + PREFILL_STORERS * WARP_SIZE - 1) / (PREFILL_STORERS * WARP_SIZE);
    constexpr int in_flight = 8; // tokens of a residual, for each warp; more would delay the operands

    const int lane = threadIdx.x % WARP_SIZE;

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < min(jobs, grid.whole_tiles); index += gridDim.x, ring.advance()) {
        const prefill_job<width> job(p, grid, index);
        const row_pair               pair = job.pair(p, 0);

        const bool     has_rows = 4 * lane < min(PREFILL_PAIRS * p.pair_rows(), pair.matrix.rows - pair.row);
        const uint32_t first    = ring.stage + offsetof(tile, values) + warp * tile::pitch + lane * sizeof(float4);

        // With pair.bias(), these warps would spill registers.
        if (grid.staged_residual && has_rows) {
            const column_range  columns = job.dense_columns(p, grid, warp);
            const matrix_desc & matrix  = p.matrices[0];

            const float *  src = matrix.bias + int64_t(columns.first) * matrix.rows + pair.row + 4 * lane;
            const uint32_t end = first + min(width - warp, columns.left) * tile::pitch;
#pragma unroll 1
            for (uint32_t at = first; at < end; at += PREFILL_STORERS * tile::pitch, src += PREFILL_STORERS * matrix.rows) {
                cp_async_cg_16<0>(at, src);
                cp_async_commit();
                cp_async_wait_group<in_flight - 1>();
            }
            cp_async_wait_group<0>();
        }
        ring.arrive(offsetof(tile, ready));
        if (!grid.is_staged(index, jobs)) {
            break;
        }

        const int stride = pair.matrix.rows * sizeof(float);
        char *    dst    = (char *) (pair.dst(0) + 4 * lane);
        uint32_t  src    = first;

#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            // Each lane finds the column of one of the warp's tokens. Those that have one come first.
            const int token  = (round * WARP_SIZE + lane) * PREFILL_STORERS + warp;
            const int column = token < width ? job.column(p, grid, token) : -1;
            const int count  = __popc(__ballot_sync(0xFFFFFFFF, column >= 0));

            ring.wait(offsetof(tile, filled));
#pragma unroll 2
            for (int i = 0; i < count; ++i, src += PREFILL_STORERS * tile::pitch) {
                float4 * at = (float4 *) (dst + int64_t(__shfl_sync(0xFFFFFFFF, column, i)) * stride);
                if (has_rows) {
                    *at = shared_at<float4>(src);
                }
            }
        }
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
