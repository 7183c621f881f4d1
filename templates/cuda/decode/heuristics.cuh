#pragma once

// Chooses how a product is spread over the SMs, and how each CTA uses its shared memory. Nothing here changes a result.

#include "../tiles.cuh"
#include "layout.cuh"

namespace ggml_ternary::decode {

constexpr int RESERVED_SHARED_BYTES = 1024; // by the driver, for each CTA
constexpr int ENOUGH_STAGES         = 3;    // one being read, one on its way, and one to spare
constexpr int MAX_TOKEN_GROUPS      = 4;
constexpr int MANY_ACTIVATIONS      = 32768;
constexpr int SPEC_TILE_WEIGHTS     = 4096; // in each row of the tiles that the architecture spec counts

// What the heuristics need to know of an instance of the kernel.
struct instance_sizes {
    int step_weights;
    int step_bytes;
    int x_step_bytes; // for one token
    int epilogue_threads;
    int max_tokens;
};

// A small matrix takes a larger batch as several groups of tokens, which become channels. Each has its own SMs and decodes the matrix
// anew, which is still quicker than the prefill kernel's three launches.
static void regroup_tokens(product_desc & p, const decode_tiles & spec, const int sms) {
    if (spec.max_tokens < 2 || p.tokens <= spec.max_tokens || p.tokens > MAX_TOKEN_GROUPS * spec.max_tokens || p.channels > 1 ||
        p.transform.is_present()) {
        return;
    }
    const int     groups  = ceil_div(p.tokens, spec.max_tokens);
    const int     tokens  = ceil_div(p.tokens, groups);
    const int64_t weights = p.blocks_per_row * ggml_blck_size(p.type);
    const int     tiles   = ceil_div(p.number_tiles(TILE_PAIRS), std::max(sms / groups, 1));
    if (tiles * weights > spec.max_regrouped_tiles * SPEC_TILE_WEIGHTS || tokens * weights > spec.max_activations / MAX_TOKEN_GROUPS) {
        return;
    }
    p.tokens       = tokens;
    p.channels     = groups;
    p.ne2          = init_fastdiv_values(groups);
    p.broadcast[0] = p.ne2;
    p.x_strides[0] = tokens * p.token_stride;
}

// Whether ternary_transform quantizes the activations once for all CTAs. Its launch also pays for an input that needs no transform,
// if that is so large that each CTA would take longer to read it as floats.
static bool quantizes_once(const product_desc & p) {
    const int64_t row_length = p.blocks_per_row * ggml_blck_size(p.type);
    return p.transform.is_present() ||
           (!p.ids && p.channels == 1 && row_length % TRANSFORM_SPAN == 0 && p.tokens * row_length >= MANY_ACTIVATIONS);
}

// Whether the kernel can take the product, and should be quicker with it than the prefill kernel.
static bool suits(const product_desc & p, const decode_tiles & spec, const int channels, const int sms) {
    // Every CTA reads all activations of its channel, which pays only while they are few.
    const bool is_small =
        p.tokens <= spec.max_tokens && int64_t(p.tokens) * p.blocks_per_row * ggml_blck_size(p.type) <= spec.max_activations;

    // Each id reads its expert's weights anew, where the prefill kernel reads them once for all.
    const bool has_few_ids = !p.ids || p.channels <= spec.max_ids_per_expert * p.experts;

    // One CTA may write its rows before another has read x, unless ternary_transform has read it for all of them.
    const bool keeps_x = !p.overwrites_x || quantizes_once(p);

    return is_small && has_few_ids && keeps_x && channels <= sms / p.matrix_count;
}

// The spec's slots_in_flight and early_slots count tiles of SPEC_TILE_WEIGHTS; planner::stages_for turns them into stages.
// Quantized activations leave more of L2's bandwidth to the weights. The factor was found by timing.
static int quantized_tiles_in_flight(const decode_tiles & spec) {
    return 5 * spec.slots_in_flight / 2;
}

class planner {
  public:
    launch_layout l = {};

    int  ctas         = 0;
    int  shared_bytes = 0;
    bool leaves_room  = false; // for the next launch's CTA on each SM

    planner(product_desc & p, const product_desc * shared_expert, const decode_tiles & spec, const instance_sizes sizes, const int sms)
        : p(p), spec(spec), sizes(sizes), sms(sms), channels(p.channels + (shared_expert ? 1 : 0)) {
        l.steps_per_row = p.blocks_per_row * ggml_blck_size(p.type) / sizes.step_weights;
        l.warps_k       = init_fastdiv_values(std::min(l.steps_per_row, CONSUMER_WARPS));
        l.tokens        = init_fastdiv_values(p.tokens);
        l.misaligned    = is_misaligned(p) || (shared_expert && is_misaligned(*shared_expert));

        share_out_rows();
        split_last_tiles();

        l.sum_lines       = l.stage_pairs * p.tokens;
        l.sum_stage_bytes = STAGE_DATA + stage_tiles() * p.tokens * SUM_TOKEN_BYTES;
        l.uses_tma        = has_tma_and_pdl && stage_tiles() == 1;
    }

    // The second half, which needs to know whether the registers of the kernel's instance allow two CTAs on an SM.
    // False if shared memory is too small.
    bool lay_out(const launch_queue::predecessor & previous, const bool fits_twice, const int max_shared_bytes) {
        const int fixed_bytes = SUM_STAGES * l.sum_stage_bytes + stage_tiles() * l.steps_per_row * p.tokens * sizes.x_step_bytes;

        // Two CTAs of one launch must not land on the same SM, or the launch takes twice as long. So a CTA claims over half of the
        // shared memory, unless it is sure to start while the previous product holds each SM. It then takes the rest.
        const int over_half = max_shared_bytes / 2 + RESERVED_SHARED_BYTES;
        const int the_rest  = max_shared_bytes - over_half - RESERVED_SHARED_BYTES;

        // With ternary_transform between two products that is never sure, since its CTAs delay some of the later product's.
        // Such a product leaves room only for the small kernels around it.
        const bool is_transformed       = quantizes_once(p);
        const int  beside_small_kernels = max_shared_bytes * 5 / 8;

        fit_stages((is_transformed ? beside_small_kernels : the_rest) - fixed_bytes);
        leaves_room = !is_transformed && has_tma_and_pdl && fits_twice && l.stages >= ENOUGH_STAGES;
        if (!leaves_room && !(is_transformed && l.stages > ENOUGH_STAGES)) {
            fit_stages(max_shared_bytes - fixed_bytes);
        }
        if (l.stages < 2) {
            return false;
        }
        const bool overlaps_previous = leaves_room && previous.leaves_room;

        l.guesses_expert = has_tma_and_pdl && p.ids && previous.is_product;
        l.awaits_ids     = p.ids && !previous.is_product;

        // Floats for many tokens take half of what may be in flight. Activations that are already quantized take next to nothing.
        const int tiles_in_flight = is_transformed                   ? quantized_tiles_in_flight(spec)
                                    : sizes.max_tokens <= FEW_TOKENS ? spec.slots_in_flight
                                                                     : spec.slots_in_flight / 2;

        l.stages_in_flight = stages_for(tiles_in_flight);
        l.early_stages     = overlaps_previous ? stages_for(spec.early_slots) : l.stages;
        if (p.ids || !p.constant_weights) {
            l.early_stages = l.guesses_expert && p.constant_weights ? 1 : 0;
        }

        ctas         = leaves_room ? sms : l.ctas_per_channel.z * channels;
        shared_bytes = std::max(fixed_bytes + l.stages * l.stage_bytes, overlaps_previous ? 0 : over_half);
        return true;
    }

  private:
    product_desc &       p;
    const decode_tiles & spec;
    const instance_sizes sizes;
    const int            sms;
    const int            channels;
    const bool           has_tma_and_pdl = loaded_arch() >= GGML_CUDA_CC_HOPPER;

    int stage_tiles() const { return l.stage_pairs / TILE_PAIRS; }

    bool is_misaligned(const product_desc & product) const {
        uint64_t bits = product.row_bytes | l.steps_per_row * sizes.step_bytes | product.weight_strides[0] | product.weight_strides[1] |
                        uintptr_t(product.gate);
        for (const matrix_desc & matrix : product.matrices) {
            bits |= uintptr_t(matrix.weights);
        }
        return bits % CP_ASYNC_BYTES != 0;
    }

    // Gives each CTA of a channel rows of one matrix only, in as few rounds as possible, and then with as few tiles in a stage.
    void share_out_rows() {
        const int channel_sms     = sms / channels;
        const int max_stage_tiles = std::min<int>(CONSUMER_WARPS / l.warps_k.z, sizes.epilogue_threads / (TILE_PAIRS * p.tokens));

        int cta_tiles = ceil_div(p.number_tiles(TILE_PAIRS), channel_sms);
        while (p.number_tiles(cta_tiles * TILE_PAIRS) > channel_sms) {
            ++cta_tiles;
        }
        const int rounds = ceil_div(cta_tiles, max_stage_tiles);

        l.stage_pairs      = ceil_div(cta_tiles, rounds) * TILE_PAIRS;
        l.ctas_per_channel = init_fastdiv_values(p.number_tiles(rounds * l.stage_pairs));
        for (int i = 0; i < p.matrix_count; ++i) {
            const int row_stages  = ceil_div(p.pairs_of(p.matrices[i]), l.stage_pairs);
            const int matrix_ctas = ceil_div(row_stages, rounds);

            l.matrices[i].stride      = matrix_ctas * l.stage_pairs;
            l.matrices[i].rounds      = row_stages / matrix_ctas;
            l.matrices[i].longer_ctas = row_stages % matrix_ctas;
        }
    }

    // With long rows, a last round that leaves SMs idle is costly. If half of them would be, two SMs share each of its tiles.
    void split_last_tiles() {
        const int tiles = ceil_div(p.pairs_of(p.matrices[0]), TILE_PAIRS);
        const int rest  = tiles % sms;

        const bool is_single = channels == 1 && p.matrix_count == 1 && !p.gate;
        if (is_single && l.steps_per_row > CONSUMER_WARPS && tiles > sms && rest > 0 && 2 * rest <= sms) {
            l.ctas_per_channel        = init_fastdiv_values(sms);
            l.matrices[0].stride      = sms * TILE_PAIRS;
            l.matrices[0].rounds      = tiles / sms;
            l.matrices[0].longer_ctas = 0;
            l.split_tiles             = rest;
        }
    }

    // Fits the pipeline of weights into so many bytes. TMA copies are cheaper if they are longer, as far as enough stages remain.
    void fit_stages(const int bytes) {
        // If a tile takes more stages than the pipeline has, one more stage is worth more than longer copies.
        const int enough = ENOUGH_STAGES + (l.steps_per_row > ENOUGH_STAGES * CONSUMER_WARPS);

        int steps_per_warp = l.uses_tma ? std::max(spec.copy_bytes / (CONSUMER_WARPS * sizes.step_bytes), 1) : 1;
        do {
            l.stage_steps = std::min(l.steps_per_row, steps_per_warp * CONSUMER_WARPS);
            l.row_pitch   = row_pitch(l.stage_steps * sizes.step_bytes);
            l.stage_bytes = STAGE_DATA + 2 * l.stage_pairs * l.row_pitch;
            l.stages      = std::min(spec.slots, bytes / l.stage_bytes);
        } while (l.stages < enough && --steps_per_warp > 0);
    }

    // The stages that hold about as much as so many of the spec's tiles.
    int stages_for(const int spec_tiles) const {
        const int stage_weights = stage_tiles() * l.steps_per_row * sizes.step_weights / ceil_div(l.steps_per_row, l.stage_steps);
        return std::clamp((spec_tiles * SPEC_TILE_WEIGHTS + stage_weights / 2) / stage_weights, 1, l.stages);
    }
};

// What the launch before a transformed product should prefetch: the start of each matrix, which the CTAs read first.
// Other products start early enough to load that themselves.
static next_weights first_weights(const product_desc & p, const decode_tiles & spec, const int sms) {
    const int64_t spec_tile_bytes = ggml_row_size(p.type, 2 * TILE_PAIRS * SPEC_TILE_WEIGHTS);
    const int64_t bytes           = 2 * spec.slots_in_flight * spec_tile_bytes * sms;

    next_weights next = {};
    if (!quantizes_once(p) || !p.constant_weights) {
        return next;
    }
    const int64_t rows  = p.gate ? 2 * p.matrices[0].rows : p.matrices[0].rows + p.matrices[1].rows + p.matrices[2].rows;
    const double  share = std::min(1.0, double(bytes) / (rows * p.row_bytes));
    for (int i = 0; i < (p.gate ? 2 : p.matrix_count); ++i) {
        const matrix_desc & matrix = p.matrices[p.gate ? 0 : i];

        next.starts[i] = p.gate && i ? p.gate : matrix.weights;
        if (uintptr_t(next.starts[i]) % CP_ASYNC_BYTES == 0) {
            next.bytes_per_sm[i] = int(share * (matrix.rows - 1) * p.row_bytes / sms) / CP_ASYNC_BYTES * CP_ASYNC_BYTES;
        }
    }
    return next;
}

// Short rows put several tiles into a stage, and each of those needs epilogue threads for every token.
static int max_tokens_for(const int tokens, const int steps_per_row) {
    const int stage_tiles = std::max(CONSUMER_WARPS / steps_per_row, 1);
    return tokens == 1 ? 1 : stage_tiles * tokens <= FEW_TOKENS ? FEW_TOKENS : MAX_TOKENS;
}

} // namespace ggml_ternary::decode
