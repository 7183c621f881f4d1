#pragma once

// The warps of the prefill kernel that fill its stages.

#include "layout.cuh"
#include "../ptx/wgmma.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// All batches of a tile's rows run at about the same time, so its weights should leave L2 before any activations do.
static __device__ __forceinline__ void copy_weights(const uint32_t dst, const char * src) {
#ifdef TERNARY_WGMMA_AVAILABLE
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "l"(policy));
#else
    cp_async_cg_16<128>(dst, src);
#endif // TERNARY_WGMMA_AVAILABLE
}

// Four lanes copy a row. A thread's rows are a multiple of 8 apart, so they have the same skew.
template <ggml_type type, int width>
static __device__ __forceinline__ void prefill_load_weights(const product_desc & p, const prefill_grid & grid,
                                                                    pipeline_state ring, const int thread) {
    using format = format_traits<type>;
    using stage  = prefill_stage<type, width>;

    constexpr int lanes          = 4;
    constexpr int side_threads   = PREFILL_LOADERS * WARP_SIZE / 2;
    constexpr int pairs_per_pass = side_threads / lanes;
    constexpr int passes         = PREFILL_PAIRS / pairs_per_pass;

    const int      side  = thread / side_threads;
    const int      first = thread % lanes * CP_ASYNC_BYTES;
    const int      own   = thread / lanes % pairs_per_pass;
    const uint32_t dst   = offsetof(stage, rows) + (side * PREFILL_PAIRS + own) * stage::pitch + first;

    if (!p.constant_weights) {
        ggml_cuda_pdl_sync();
    }

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        const prefill_job<width> job(p, grid, index);
        const row_pair               pair = job.pair(p, own);

        // A pass beyond the last row repeats the first, which is cheaper than a check in every step.
        const int rows_left = pair.matrix.rows - pair.row_of(side);
        uint32_t  pass_offsets[passes];
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            const int rows     = pass * pairs_per_pass * p.pair_rows();
            pass_offsets[pass] = rows < rows_left ? rows * p.row_bytes : 0;
        }
        const int    bytes = rows_left > 0 ? format::bytes - first : -CP_ASYNC_BYTES;
        const char * block = pair.weights(side) + job.weights_offset(p, grid) + job.begin * format::bytes;

#pragma unroll 1
        for (int step = job.begin; step < job.end; ++step, block += format::bytes, ring.advance()) {
            // If a copy with a cache policy adds a uniform register to its address, ptxas 13.0 makes an illegal instruction of it.
            const uint32_t rows = keep_in_register(ring.stage + dst);

            ring.wait_for_previous_lap(offsetof(stage, consumed));
#pragma unroll
            for (int offset = 0; offset < stage::pitch; offset += lanes * CP_ASYNC_BYTES) {
                if (offset < misalignment(block) + bytes) {
#pragma unroll
                    for (int pass = 0; pass < passes; ++pass) {
                        const char * src = align_down(block + first) + pass_offsets[pass];
                        copy_weights(rows + pass * pairs_per_pass * stage::pitch + offset, src + offset);
                    }
                }
            }
            mbarrier_arrive_after_cp_async(ring.stage + offsetof(stage, loaded));
        }
        ring.wait_for_previous_lap(offsetof(stage, consumed));
        mbarrier_arrive_after_cp_async(ring.stage + offsetof(stage, loaded));
        ring.advance();
    }
    cp_async_wait_all();
}

#ifdef TERNARY_WGMMA_AVAILABLE
constexpr int OPERAND_ARRIVALS = 1;

static __device__ __forceinline__ void copy_operand(const uint32_t dst, const char * src, const int bytes, const uint32_t barrier) {
    if (elect_one()) {
        fence_proxy_async(); // or the copy overtakes reads of the stage that are still queued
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

static __device__ __forceinline__ void send_header(const uint32_t dst, const job_header & header, const uint32_t barrier) {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane == 0) {
        shared_at<job_header>(dst) = header;
    }
    __syncwarp(); // no lane may still be waiting for the stage when its next round ends
    if (lane < OPERAND_ARRIVALS) {
        mbarrier_arrive(barrier);
    }
}

template <ggml_type type, int width>
static __device__ __forceinline__ void prefill_load_activations(const product_desc & p, const prefill_grid & grid,
                                                                        pipeline_state ring) {
    using stage = prefill_stage<type, width>;

    constexpr int bytes = sizeof(stage::operand);

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        const prefill_job<width> job(p, grid, index);
        const row_pair               pair = job.pair(p, 0);

        const int64_t first_block = job.weights_offset(p, grid) + job.begin * format_traits<type>::bytes;
        const auto    skew        = [&](const int side) { return uint8_t(misalignment(pair.weights(side) + first_block)); };

        const job_header header = { pair.scales(), job.end - job.begin, { skew(0), skew(1) } };
        ring.wait_for_previous_lap(offsetof(stage, consumed));
        send_header(ring.stage, header, ring.stage + offsetof(stage, loaded));
        ring.advance();

        ggml_cuda_pdl_sync(); // only now, so that the first block is decoded meanwhile

        const char * src = grid.operands + (int64_t(job.batch) * p.blocks + job.begin) * bytes;
#pragma unroll 1
        for (int step = job.begin; step < job.end; ++step, src += bytes, ring.advance()) {
            ring.wait_for_previous_lap(offsetof(stage, consumed));
            copy_operand(ring.stage, src, bytes, ring.stage + offsetof(stage, loaded));
        }
    }
    cp_async_wait_all();
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
