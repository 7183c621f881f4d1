#pragma once

// The workers of the prefill kernel: they decode, multiply, scale and store.

#include "step.cuh"
#include "epilogue.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// A running wgmma takes about half of the issue slots, so every other instruction in a step costs time.
template <ggml_type type, int width>
static __device__ __forceinline__ void prefill_multiply(const product_desc & p, const prefill_grid & grid,
                                                                pipeline_state ring, pipeline_state staging) {
    using format    = format_traits<type>;
    using stage     = prefill_stage<type, width>;
    using fragments = weight_fragments<type>;

    const int      lane = keep_in_register(threadIdx.x % DECODER_LANES);
    const uint32_t pair = threadIdx.x / DECODER_LANES;

    // Computed where it is used, since the widest tile has no register to spare.
    const auto first_column = [] { return 2 * (fresh_lane() % DECODER_LANES); };

    // Only biases need the wait. The count of jobs is older than the previous kernel, and stores follow the activation loader's wait.
    if (grid.direct_bias) {
        ggml_cuda_pdl_sync();
    }

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        // Biases are the sums' first values, so that they arrive during the first step.
        float2 sums[width / 4] = {};
        if (grid.direct_bias && index < grid.whole_tiles) {
            const prefill_job<width> job(p, grid, index);
            job.pair(p, pair).load_biases(sums, job.dense_columns(p, grid, first_column()));
        }

        ring.wait(offsetof(stage, loaded));
        const job_header header = shared_at<job_header>(ring.stage);
        const float2             scales = { warp_uniform(header.scales.x), warp_uniform(header.scales.y) };

        // The offset of each row's block in a stage. Its low bits are the skew, which moves with every step.
        uint32_t blocks[2];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const uint32_t skew = (header.skews[side] + pair * p.pair_rows() * p.row_bytes) % CP_ASYNC_BYTES;
            const uint32_t row  = side * PREFILL_PAIRS + pair;
            blocks[side]        = keep_in_register(offsetof(stage, rows) + row * stage::pitch + skew);
        }

        typename format::packed packed[2];
        half                    d[2];

        const auto load = [&](const uint32_t slot) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const uint8_t * block = &shared_at<uint8_t>(slot + blocks[side]);
                packed[side]          = format::load_permuted(block, lane);
                d[side]               = *(const half *) (block + format::scale_offset);
            }
        };
        const auto unpack = [&](fragments & rows) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                format::unpack_permuted(packed[side], lane, rows.digits[side]);
                blocks[side] = blocks[side] / CP_ASYNC_BYTES * CP_ASYNC_BYTES | (blocks[side] + format::bytes) % CP_ASYNC_BYTES;
            }
            rows.d = __halves2half2(d[0], d[1]);
        };
        const auto wait_and_load = [&](const pipeline_state & at) {
            at.wait(offsetof(stage, loaded));
            load(at.stage);
        };
        const auto release = [&] {
            ring.arrive(offsetof(stage, consumed));
            ring.advance();
        };
        int steps_left = warp_uniform(header.steps);

        fragments even;
        load(ring.stage);
        unpack(even);
        release();
#ifdef TERNARY_WGMMA_AVAILABLE
        // What the last two steps load is never used. Skipping the loads would keep the old values in registers.
        const auto load_ahead = [&] {
            pipeline_state ahead = ring;
            if (steps_left > 0) {
                ahead.advance();
            }
            wait_and_load(ahead);
        };
        const auto step = [&](fragments & rows, fragments & next_rows) {
            prefill_step<type, width>(sums, rows, scales, ring, lane, --steps_left > 0, [&] { unpack(next_rows); }, load_ahead);
            release();
            return steps_left > 0;
        };
        wait_and_load(ring);
        for (fragments odd; step(even, odd) && step(odd, even);) {
        }
#else
        do {
            ring.wait(offsetof(stage, loaded));
            prefill_step<type, width>(sums, even, scales, ring, lane, p.ids ? p.channels : p.tokens);
            if (--steps_left > 0) { // mma.sync is done with the digits before the next are unpacked
                load(ring.stage);
                unpack(even);
            }
            release();
        } while (steps_left > 0);
#endif // TERNARY_WGMMA_AVAILABLE

        if (index >= grid.whole_tiles) {
            float2 * part = grid.parts + (index - grid.whole_tiles) * (width / 4) * PREFILL_WORKERS + threadIdx.x;
#pragma unroll
            for (int i = 0; i < width / 4; ++i) {
                part[i * PREFILL_WORKERS] = sums[i];
            }
            continue;
        }
        if (grid.staged_residual) {
            prefill_add_residual<width>(staging, sums);
        }
        if (grid.is_staged(index, jobs)) {
            prefill_stage_tile<width>(p, staging, sums);
        } else {
            const prefill_job<width> job(p, grid, index);
            if (p.ids) {
                job.pair(p, pair).store(sums, routed_columns<width>(grid, job.batch));
            } else {
                job.pair(p, pair).store(sums, job.dense_columns(p, grid, first_column()));
            }
        }
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
