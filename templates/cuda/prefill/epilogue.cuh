#pragma once

// All SMs finish their tiles at about the same time, and L2 takes as long as a few steps to absorb them. So while a CTA has a next
// job, its consumers leave a finished tile in shared memory, and the epilogue warps write it out. A residual is as large as the
// result, and comes in the same way while its tile is being multiplied. The staged tile is a pipeline of one stage:
//
//   epilogue warps   | fetch the residual | arrive at empty |  wait for full                          | write dst | fetch ...
//   consumers        | multiply ...       | wait for empty  | add the residual, stage, arrive at full | multiply the next job ...

#include "layout.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

// Waits for the staged tile, and calls visit(i, address) for each of a consumer's sums. A GLU leaves one float of a pair's two.
template <int width, typename F>
static __device__ __forceinline__ void for_each_staged(const pipeline_state & staging, const int pair_bytes, const F visit) {
    using tile = staged_tile<width>;

    const uint32_t first = staging.stage + offsetof(tile, values) + 2 * (threadIdx.x % DECODER_LANES) * tile::pitch;

    staging.wait(offsetof(tile, empty));
#pragma unroll
    for (int i = 0; i < width / 4; ++i) {
        visit(i, first + threadIdx.x / DECODER_LANES * pair_bytes + column_range::offset(i) * tile::pitch);
    }
}

template <int width>
static __device__ __forceinline__ void add_staged_residual(const pipeline_state & staging, float2 (&sums)[width / 4]) {
    for_each_staged<width>(staging, sizeof(float2), [&](const int i, const uint32_t at) {
        const float2 residual = shared_at<float2>(at);
        sums[i]               = { sums[i].x + residual.x, sums[i].y + residual.y };
    });
}

template <int width>
static __device__ __forceinline__ void stage_tile(const product_desc & p, pipeline_state & staging, const float2 (&sums)[width / 4]) {
    if (p.gate) {
        for_each_staged<width>(staging, sizeof(float),
                               [&](const int i, const uint32_t at) { shared_at<float>(at) = p.glu(sums[i].y, sums[i].x); });
    } else {
        for_each_staged<width>(staging, sizeof(float2), [&](const int i, const uint32_t at) { shared_at<float2>(at) = sums[i]; });
    }
    staging.arrive(offsetof(staged_tile<width>, full));
    staging.advance();
}

// The loop of an epilogue warp. It takes one token at a time, and each lane four rows of that.
template <int width>
static __device__ __forceinline__ void store_staged_tiles(const product_desc & p, const job_grid & grid, pipeline_state staging,
                                                          const int warp) {
    using tile = staged_tile<width>;

    constexpr int rounds    = (width + EPILOGUE_WARPS * WARP_SIZE - 1) / (EPILOGUE_WARPS * WARP_SIZE);
    constexpr int in_flight = 8; // tokens of a residual, for each warp; more would delay the operands

    const int lane = threadIdx.x % WARP_SIZE;

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < min(jobs, grid.whole_tiles); index += gridDim.x, staging.advance()) {
        const tile_job<width> job(p, grid, index);
        const row_pair        pair = job.pair(p, 0);

        const bool     has_rows = 4 * lane < min(TILE_PAIRS * p.pair_rows(), pair.matrix.rows - pair.row);
        const uint32_t first    = staging.stage + offsetof(tile, values) + warp * tile::pitch + lane * sizeof(float4);

        // The residual's address is worked out here, since pair.bias() would make these warps spill registers.
        if (grid.has_staged_residual && has_rows) {
            const column_range  columns = job.dense_columns(p, grid, warp);
            const matrix_desc & matrix  = p.matrices[0];

            const float *  src = matrix.bias + int64_t(columns.first) * matrix.rows + pair.row + 4 * lane;
            const uint32_t end = first + min(width - warp, columns.left) * tile::pitch;
#pragma unroll 1
            for (uint32_t at = first; at < end; at += EPILOGUE_WARPS * tile::pitch, src += EPILOGUE_WARPS * matrix.rows) {
                cp_async_cg_16<0>(at, src);
                cp_async_commit();
                cp_async_wait_group<in_flight - 1>();
            }
            cp_async_wait_group<0>();
        }
        staging.arrive(offsetof(tile, empty));
        if (!grid.is_staged(index, jobs)) {
            break;
        }

        const int stride = pair.matrix.rows * sizeof(float);
        char *    dst    = (char *) (pair.dst(0) + 4 * lane);
        uint32_t  src    = first;

#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            // Each lane finds the column of one of the warp's tokens. Tokens without a column come last in a batch.
            const int token  = (round * WARP_SIZE + lane) * EPILOGUE_WARPS + warp;
            const int column = token < width ? job.column(p, grid, token) : -1;
            const int count  = __popc(__ballot_sync(FULL_WARP, column >= 0));

            staging.wait(offsetof(tile, full));
#pragma unroll 2
            for (int i = 0; i < count; ++i, src += EPILOGUE_WARPS * tile::pitch) {
                float4 * at = (float4 *) (dst + int64_t(__shfl_sync(FULL_WARP, column, i)) * stride);
                if (has_rows) {
                    *at = shared_at<float4>(src);
                }
            }
        }
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
