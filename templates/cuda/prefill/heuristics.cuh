#pragma once

// Rates a tile width for a product, and a split along k, by a model of cycle counts.

#include "../product/product.cuh"
#include "../tiles.cuh"

namespace ggml_ternary {

struct prefill_plan {
    int     width;
    int     batches;
    int     whole_tiles;
    int     splits;
    int64_t cycles;
};

struct prefill_planner {
    const product_desc &       p;
    const prefill_tiles & spec;
    const int                     row_tiles;
    const int                     sms;

    prefill_plan plan(const int width, const bool usable) const {
        if (!usable) {
            return { width, 0, 0, 1, INT64_MAX };
        }
        return p.ids ? plan_routed(width) : plan_dense(width);
    }

  private:
    // So many blocks of one tile, with the step that decodes the first and the stores at the end.
    int64_t job_cycles(const int width, const int64_t blocks) const {
        return (blocks + 1) * (spec.step_cycles + spec.step_cycles_per_token * width) + spec.tile_cycles_per_token * width;
    }

    // The tiles of a last, partial wave may be split along k, so that they fill the GPU.
    prefill_plan plan_dense(const int width) const {
        const int     batches = ceil_div(p.tokens, width) * p.channels;
        const int     tiles   = row_tiles * batches;
        const int     rest    = tiles % sms;
        const int64_t whole   = job_cycles(width, p.blocks);

        prefill_plan best = { width, batches, tiles, 1, ceil_div(tiles, sms) * whole };
        for (int splits = 2; splits <= std::min(p.blocks, spec.max_splits) && rest > 0 && rest * splits <= sms; ++splits) {
            const int64_t part   = job_cycles(width, ceil_div(p.blocks, splits));
            const int64_t cycles = tiles / sms * whole + part + spec.split_cycles + spec.split_cycles_per_token * width;
            if (cycles < best.cycles) {
                best = { width, batches, tiles - rest, splits, cycles };
            }
        }
        return best;
    }

    // The host never learns the routing. It makes room for the worst, and rates the width for counts that spread around their mean.
    prefill_plan plan_routed(const int width) const {
        const int experts = std::min(p.experts, p.channels);
        const int batches = experts + (p.channels - experts) / width;

        int64_t expected = 0;
        for (int eighths = 4; eighths <= 12; ++eighths) {
            expected += (int64_t(p.channels) * eighths / 8 / experts + width) / width;
        }
        return { width, batches, row_tiles * batches, 1, expected * job_cycles(width, p.blocks) };
    }
};

} // namespace ggml_ternary
