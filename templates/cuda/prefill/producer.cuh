#pragma once

// The producer warps of the prefill kernel. Several copy the weights into the pipeline's stages, and one the activations.

#include "../ptx/cache-hint.cuh"
#include "layout.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

// All batches of a tile's rows run at about the same time, so its weights should leave L2 before any activations do.
static __device__ __forceinline__ void copy_weights(const uint32_t dst, const char * src) {
#ifdef TERNARY_WGMMA_AVAILABLE
    cp_async_evict_first(dst, src);
#else
    cp_async_cg_16<128>(dst, src);
#endif // TERNARY_WGMMA_AVAILABLE
}

// A step of a row is a few dozen bytes at any even address, which is too little for TMA. Four lanes copy it with cp.async, as the
// aligned chunks that cover it. Half of the threads take the pairs' first rows and half the second ones, each in several passes.
template <typename step, int width>
static __device__ __forceinline__ void produce_weights(const product_desc & p, const job_grid & grid, pipeline_state pipeline,
                                                       const int thread) {
    using stage = stage_layout<step, width>;

    constexpr int row_lanes      = 4;
    constexpr int side_threads   = WEIGHT_WARPS * WARP_SIZE / 2;
    constexpr int pairs_per_pass = side_threads / row_lanes;
    constexpr int passes         = TILE_PAIRS / pairs_per_pass;
    static_assert(pairs_per_pass % 8 == 0, "rows have an even length, so a thread's rows all have the same misalignment");

    const int      side       = thread / side_threads;
    const int      first_byte = thread % row_lanes * CP_ASYNC_BYTES;
    const int      first_pair = thread / row_lanes % pairs_per_pass;
    const uint32_t dst        = offsetof(stage, rows) + (side * TILE_PAIRS + first_pair) * step::pitch + first_byte;

    if (!p.constant_weights) {
        ggml_cuda_pdl_sync();
    }

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        const tile_job<width> job(p, grid, index);
        const row_pair        pair = job.pair(p, first_pair);

        // A pass beyond the matrix's last row repeats the first pass, which is cheaper than a check in every step.
        const int rows_left = pair.matrix.rows - pair.row_of(side);
        uint32_t  pass_offsets[passes];
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            const int rows     = pass * pairs_per_pass * p.pair_rows();
            pass_offsets[pass] = rows < rows_left ? rows * p.row_bytes : 0;
        }

        // From the lane's first chunk to the end of an aligned step. A thread with no row at all so copies nothing.
        const int    bytes   = rows_left > 0 ? step::bytes - first_byte : -CP_ASYNC_BYTES;
        const char * weights = pair.weights(side) + job.weights_offset(p, grid) + job.begin * step::bytes;

#pragma unroll 1
        for (int at = job.begin; at < job.end; ++at, weights += step::bytes, pipeline.advance()) {
            // If a copy with a cache policy adds a uniform register to its address, ptxas 13.0 makes an illegal instruction of it.
            const uint32_t rows = keep_in_register(pipeline.stage + dst);

            const int missing = step::may_be_ragged && (at + 1) * step::blocks > p.blocks_per_row ? step::format::bytes : 0;

            pipeline.wait_for_previous_lap(offsetof(stage, empty));
#pragma unroll
            for (int offset = 0; offset < step::pitch; offset += row_lanes * CP_ASYNC_BYTES) {
                if (offset < misalignment(weights) + bytes - missing) {
#pragma unroll
                    for (int pass = 0; pass < passes; ++pass) {
                        const char * src = align_down(weights + first_byte) + pass_offsets[pass];
                        copy_weights(rows + pass * pairs_per_pass * step::pitch + offset, src + offset);
                    }
                }
            }
            mbarrier_arrive_after_cp_async(pipeline.stage + offsetof(stage, full));
        }

        // A job's last stage has no weights.
        pipeline.wait_for_previous_lap(offsetof(stage, empty));
        mbarrier_arrive_after_cp_async(pipeline.stage + offsetof(stage, full));
        pipeline.advance();
    }
    cp_async_wait_all();
}

#ifdef TERNARY_WGMMA_AVAILABLE
constexpr int OPERAND_ARRIVALS = 1;

static __device__ __forceinline__ void copy_operand(const uint32_t dst, const char * src, const int bytes, const uint32_t barrier) {
    if (elect_one()) {
        fence_proxy_async(); // or TMA overtakes reads of the stage that are still queued
        tma_copy(dst, src, bytes, barrier);
        mbarrier_arrive_expect_tx(barrier, bytes);
    }
}
#else
constexpr int OPERAND_ARRIVALS = WARP_SIZE;

static __device__ __forceinline__ void copy_operand(const uint32_t dst, const char * src, const int bytes, const uint32_t barrier) {
    const int first = threadIdx.x % WARP_SIZE * CP_ASYNC_BYTES;
#pragma unroll
    for (int offset = 0; offset < bytes; offset += WARP_SIZE * CP_ASYNC_BYTES) {
        if (offset + WARP_SIZE * CP_ASYNC_BYTES <= bytes || first < bytes - offset) {
            cp_async_cg_16<0>(dst + first + offset, src + first + offset);
        }
    }
    mbarrier_arrive_after_cp_async(barrier);
}
#endif // TERNARY_WGMMA_AVAILABLE

// Takes the place of copy_operand in a job's first stage, with as many arrivals.
static __device__ __forceinline__ void send_header(const uint32_t dst, const job_header & header, const uint32_t barrier) {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane == 0) {
        shared_at<job_header>(dst) = header;
    }
    __syncwarp(); // a lane that still waited for the stage would miss its phase once the consumers have emptied it again
    if (lane < OPERAND_ARRIVALS) {
        mbarrier_arrive(barrier);
    }
}

template <typename step, int width>
static __device__ __forceinline__ void produce_operands(const product_desc & p, const job_grid & grid, pipeline_state pipeline) {
    using stage = stage_layout<step, width>;

    constexpr int bytes = sizeof(stage::operand);

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        const tile_job<width> job(p, grid, index);
        const row_pair        pair = job.pair(p, 0);

        const int64_t first_step = job.weights_offset(p, grid) + job.begin * step::bytes;
        const auto    low_bits   = [&](const int side) { return uint8_t(misalignment(pair.weights(side) + first_step)); };
        const bool    is_ragged  = step::may_be_ragged && job.end * step::blocks > p.blocks_per_row;

        const job_header header = { pair.scales(), job.end - job.begin, { low_bits(0), low_bits(1) }, is_ragged };
        pipeline.wait_for_previous_lap(offsetof(stage, empty));
        send_header(pipeline.stage, header, pipeline.stage + offsetof(stage, full));
        pipeline.advance();

        ggml_cuda_pdl_sync(); // only now, so that the consumers unpack the first step while ternary_quantize runs

        const char * src = grid.operands + (int64_t(job.batch) * grid.steps + job.begin) * bytes;
#pragma unroll 1
        for (int at = job.begin; at < job.end; ++at, src += bytes, pipeline.advance()) {
            pipeline.wait_for_previous_lap(offsetof(stage, empty));
            copy_operand(pipeline.stage, src, bytes, pipeline.stage + offsetof(stage, full));
        }
    }
    cp_async_wait_all();
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
