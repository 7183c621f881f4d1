#pragma once

// The choices behind the prefill launches. They affect speed only.

#include "../tiles.cuh"
#include "layout.cuh"
#include "quantize.cuh"

namespace ggml_ternary::prefill {

struct tile_plan {
    int     width;
    int     batches;
    int     whole_tiles;
    int     splits;
    int64_t cycles; // INT64_MAX if the width cannot be used
};

// Rates a tile width, with its best split along k, by a model of cycle counts whose constants are in the architecture's spec.
struct tile_planner {
    const product_desc &  p;
    const prefill_tiles & spec;
    const int             row_tiles;
    const int             steps; // in a row
    const int             step_weights;
    const int             sms;

    tile_plan plan(const int width, const bool is_usable) const {
        if (!is_usable) {
            return { width, 0, 0, 1, INT64_MAX };
        }
        return p.ids ? plan_routed(width) : plan_dense(width);
    }

  private:
    // So many steps of one tile, with the stage that unpacks the first and the stores at the end.
    int64_t job_cycles(const int width, const int64_t job_steps) const {
        const int64_t long_step_cycles = spec.step_cycles + spec.step_cycles_per_token * width;
        return (job_steps + 1) * long_step_cycles * step_weights / LONG_STEP + spec.tile_cycles_per_token * width;
    }

    // The tiles of a last, partial wave may be split along k, so that they fill the GPU.
    tile_plan plan_dense(const int width) const {
        const int     batches = ceil_div(p.tokens, width) * p.channels;
        const int     tiles   = row_tiles * batches;
        const int     rest    = tiles % sms;
        const int64_t whole   = job_cycles(width, steps);

        tile_plan best = { width, batches, tiles, 1, ceil_div(tiles, sms) * whole };
        for (int splits = 2; splits <= std::min(steps, spec.max_splits) && rest > 0 && rest * splits <= sms; ++splits) {
            const int64_t part   = job_cycles(width, ceil_div(steps, splits));
            const int64_t cycles = tiles / sms * whole + part + spec.split_cycles + spec.split_cycles_per_token * width;
            if (cycles < best.cycles) {
                best = { width, batches, tiles - rest, splits, cycles };
            }
        }
        return best;
    }

    // The host never learns the routing. It makes room for the worst one, and rates the width for experts that get from a half
    // to one and a half times the mean number of tokens.
    tile_plan plan_routed(const int width) const {
        const int experts = std::min(p.experts, p.channels);
        const int batches = experts + (p.channels - experts) / width;

        int64_t expected = 0;
        for (int eighths = 4; eighths <= 12; ++eighths) {
            expected += (int64_t(p.channels) * eighths / 8 / experts + width) / width;
        }
        return { width, batches, row_tiles * batches, 1, expected * job_cycles(width, steps) };
    }
};

// The stages that fit into a CTA's shared memory beside `other_bytes`.
template <typename step, int width>
static int stages_that_fit(const int shared_bytes, const int other_bytes) {
    return std::min(MAX_STAGES, (shared_bytes - PRESET_FACTORS_BYTES - other_bytes) / int(sizeof(stage_layout<step, width>)));
}

// Decides how results and biases travel, and how long the pipeline is.
template <typename step, int width>
static void plan_shared_memory(job_grid & grid, const product_desc & p, const int sms, const int shared_bytes) {
    constexpr int tile_bytes = sizeof(staged_tile<width>);

    // The epilogue warps move 16 bytes at a time, and a staged tile is not worth a pipeline of fewer than three stages.
    const auto in_chunks = [](const matrix_desc & m) { return (uintptr_t(m.dst) | m.rows * sizeof(float)) % sizeof(float4) == 0; };
    const bool can_stage =
        std::all_of(p.matrices, p.matrices + p.matrix_count, in_chunks) && stages_that_fit<step, width>(shared_bytes, tile_bytes) >= 3;

    const matrix_desc & first = p.matrices[0];
    const bool          has_residual =
        p.matrix_count == 1 && !p.gate && first.bias_stride == first.rows && uintptr_t(first.bias) % sizeof(float4) == 0;
    const bool has_waves = grid.jobs > sms;

    grid.has_staged_residual = can_stage && has_residual && grid.whole_tiles > 0;
    grid.has_direct_bias     = p.has_bias() && !grid.has_staged_residual;
    grid.has_staged_tiles    = grid.has_staged_residual || (can_stage && has_waves);

    // A long pipeline carries the producers across the start of a job. With one job, it only delays the first activations.
    grid.stages = stages_that_fit<step, width>(shared_bytes, grid.has_staged_tiles ? tile_bytes : 0);
    grid.stages = has_waves ? grid.stages : std::min(grid.stages, MAX_STAGES / 2);
}

// For a CTA of ternary_quantize. A few columns are done soonest with many warps each, and many if all are on the GPU at once.
// Every warp must have work in the first round, since that is where it learns the routes.
template <typename step, bool has_transform>
static int quantize_warps(const product_desc & p, const int columns, const int sms) {
    using shape = quantize_shape<step, has_transform>;

    const bool are_few = columns <= sms;
    const int  steps   = step::count(p.blocks_per_row);
    const int  spans   = ceil_div(steps * step::weights, SPAN_VALUES);
    const int  limit   = are_few ? shape::max_warps : shape::max_warps * shape::ctas_per_sm / 4;
    if (!has_transform) {
        return std::min(are_few && !shape::has_whole_spans ? steps : spans, limit);
    }

    // The warps that share a block of the Hadamard transform work in the same round, and the rounds are about equally full.
    const int together = std::max(p.transform.hadamard_size / SPAN_VALUES, 1);
    const int rounds   = ceil_div(spans / together, std::max(limit / together, 1));
    return ceil_div(spans / together, rounds) * together;
}

} // namespace ggml_ternary::prefill
