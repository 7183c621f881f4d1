#pragma once

// The consumer warps of the prefill kernel. A thread has the sums of one pair of rows, as x and y, for two of every eight tokens.

#include "epilogue.cuh"
#include "multiply.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

// Takes a thread through all steps of one job, starting at the stage that holds its header. A running wgmma takes about half of the
// issue slots, so each further instruction in these loops costs time.
template <typename step, int width>
class job_consumer {
    using stage  = stage_layout<step, width>;
    using sums_t = float2[width / 4];

    pipeline_state &             pipeline;
    step_context                 context;
    weight_reader<step, width> & reader; // a reference, since nvcc 13.0 never finishes if the reader itself is here
    const bool                   is_ragged;
    int                          steps_left;

  public:
    __device__ __forceinline__ job_consumer(pipeline_state & pipeline, const job_header & header, weight_reader<step, width> & reader,
                                            const int lane)
        : pipeline(pipeline), context{ { warp_uniform(header.matrix_scales.x), warp_uniform(header.matrix_scales.y) }, lane, INVERSES },
          reader(reader), is_ragged(step::may_be_ragged && header.is_ragged), steps_left(warp_uniform(header.steps)) {}

    __device__ __forceinline__ void run(sums_t & sums, [[maybe_unused]] const int columns) {
#ifdef TERNARY_WGMMA_AVAILABLE
        if constexpr (step::blocks == 1) {
            run_by_steps(sums);
        } else {
            run_by_halves(sums);
        }
#else
        run_synchronously(sums, columns);
#endif // TERNARY_WGMMA_AVAILABLE
        if constexpr (step::is_chained) {
            end_chain<step, width>(sums, pipeline.stage, context.lane);
            release();
        }
    }

  private:
    __device__ __forceinline__ void release() {
        pipeline.arrive(offsetof(stage, empty));
        pipeline.advance();
    }

    // Returns whether there is a next step. The end of a chain still needs its last stage.
    __device__ __forceinline__ bool end_step() {
        context.chain_table = RATIOS;
        if (!step::is_chained || steps_left > 0) {
            release();
        }
        return steps_left > 0;
    }

    // A missing block has zeros for activations, but the stale bytes in the place of its scale may be a NaN.
    __device__ __forceinline__ void clear_missing_scale(weight_fragments<step> & rows) const {
        if (is_ragged && steps_left == 0) {
            rows.scales[step::blocks - 1] = __float2half2_rn(0.0f);
        }
    }

#ifdef TERNARY_WGMMA_AVAILABLE
    // Returns the next stage once it is full. After the last step there is none, and this returns the current one.
    __device__ __forceinline__ uint32_t wait_ahead() const {
        pipeline_state ahead = pipeline;
        if (steps_left > 0) {
            ahead.advance();
        }
        ahead.wait(offsetof(stage, full));
        return ahead.stage;
    }

    // wgmma reads its digits while later ones are unpacked, so two sets of registers take turns. Here each has a step: during step i,
    // step i + 1 is unpacked and step i + 2 loaded. Loads beyond the job are never used; to skip them would keep old values in registers.
    __device__ __forceinline__ void run_by_steps(sums_t & sums) {
        const auto take_step = [&](weight_fragments<step> & rows, weight_fragments<step> & next_rows) {
            const auto unpack_ahead = [&](const int group) {
                if (group == 0 && steps_left > 0) { // the branch also keeps ptxas from moving this below the wait
                    reader.unpack(next_rows);
                }
            };
            const auto load_ahead = [&](const int group) {
                if (group == step::groups - 1) {
                    reader.load(wait_ahead());
                }
            };
            uint32_t dots[width / 2];
            --steps_left;
            multiply_groups<step, width>(sums, dots, rows, context, pipeline, unpack_ahead, load_ahead);
            return end_step();
        };

        weight_fragments<step> even;
        reader.load(pipeline.stage);
        reader.unpack(even);
        release();
        pipeline.wait(offsetof(stage, full));
        reader.load(pipeline.stage);
        for (weight_fragments<step> odd; take_step(even, odd) && take_step(odd, even);) {
        }
    }

    // The same with half a step in each set, which takes fewer registers. During either half, the other one is unpacked, and the same
    // half of the next step is loaded.
    __device__ __forceinline__ void run_by_halves(sums_t & sums) {
        constexpr int half_blocks = step::blocks / 2;
        static_assert(step::groups == step::blocks && step::blocks % 2 == 0, "each half is whole groups, and each group a block");

        weight_fragments<step> rows;

        const auto unpack_ahead = [&](const int group) {
            if (group == half_blocks - 1) {
                reader.unpack(rows, half_blocks, half_blocks);
                clear_missing_scale(rows);
            }
            if (group == step::groups - 1 && steps_left > 0) {
                reader.unpack(rows, 0, half_blocks);
            }
        };
        const auto load_ahead = [&](const int group) {
            if (group % half_blocks == half_blocks - 1) {
                reader.load(pipeline.stage, group + 1 - half_blocks, half_blocks);
            }
            if (group == step::groups - 1) {
                wait_ahead();
            }
        };

        reader.load(pipeline.stage);
        reader.unpack(rows, 0, half_blocks);
        release();
        pipeline.wait(offsetof(stage, full));
        do {
            uint32_t dots[width / 2];
            --steps_left;
            multiply_groups<step, width>(sums, dots, rows, context, pipeline, unpack_ahead, load_ahead);
        } while (end_step());
    }
#else
    // mma.sync is done with a step's digits before the next are unpacked.
    __device__ __forceinline__ void run_synchronously(sums_t & sums, const int columns) {
        weight_fragments<step> rows;
        reader.load(pipeline.stage);
        reader.unpack(rows);
        release();
        do {
            pipeline.wait(offsetof(stage, full));
            --steps_left;
            clear_missing_scale(rows);
            multiply_step<step, width>(sums, rows, context, pipeline.stage, columns);
            if (steps_left > 0) {
                reader.load(pipeline.stage);
                reader.unpack(rows);
            }
        } while (end_step());
    }
#endif // TERNARY_WGMMA_AVAILABLE
};

template <typename step, int width>
static __device__ __forceinline__ void consume(const product_desc & p, const job_grid & grid, pipeline_state pipeline,
                                               pipeline_state staging) {
    using stage = stage_layout<step, width>;

    const int      lane = keep_in_register(threadIdx.x % DECODER_LANES);
    const uint32_t pair = threadIdx.x / DECODER_LANES;

    // Computed where it is used, since the widest tile has no register to spare.
    const auto first_column = [] { return 2 * (fresh_lane() % DECODER_LANES); };

    // Only biases need PDL's wait. The count of jobs is older than the previous kernel, and stores follow the operand warp's wait.
    if (grid.has_direct_bias) {
        ggml_cuda_pdl_sync();
    }

    for (int index = blockIdx.x, jobs = grid.count_jobs(); index < jobs; index += gridDim.x) {
        // Biases are the sums' first values, so that they arrive during the first step.
        float2 sums[width / 4] = {};
        if (grid.has_direct_bias && index < grid.whole_tiles) {
            const tile_job<width> job(p, grid, index);
            job.pair(p, pair).load_biases(sums, job.dense_columns(p, grid, first_column()));
        }

        pipeline.wait(offsetof(stage, full));
        const job_header           header = shared_at<job_header>(pipeline.stage);
        weight_reader<step, width> reader(p, header, pair, lane);
        job_consumer<step, width>(pipeline, header, reader, lane).run(sums, p.ids ? p.channels : p.tokens);

        if (index >= grid.whole_tiles) {
            float2 * part = grid.partial_sums + (index - grid.whole_tiles) * (width / 4) * CONSUMER_THREADS + threadIdx.x;
#pragma unroll
            for (int i = 0; i < width / 4; ++i) {
                part[i * CONSUMER_THREADS] = sums[i];
            }
            continue;
        }
        if (grid.has_staged_residual) {
            add_staged_residual<width>(staging, sums);
        }
        if (grid.is_staged(index, jobs)) {
            stage_tile<width>(p, staging, sums);
        } else {
            const tile_job<width> job(p, grid, index);
            if (p.ids) {
                job.pair(p, pair).store(sums, routed_columns<width>(grid, job.batch));
            } else {
                job.pair(p, pair).store(sums, job.dense_columns(p, grid, first_column()));
            }
        }
    }
}

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
