#pragma once

// The decode kernel's constants, and the parameters with which the host lays out one launch. kernel.cuh has the drawings.

#include "../product/pipeline.cuh"
#include "../product/product.cuh"

namespace ggml_ternary::decode {

constexpr int TILE_PAIRS     = WARP_SIZE / DECODER_LANES; // row pairs in a tile, so that one warp decodes them all at once
constexpr int CONSUMER_WARPS = 16;

// The kernel has instances for up to one token, FEW_TOKENS and MAX_TOKENS.
constexpr int FEW_TOKENS = 4;
constexpr int MAX_TOKENS = 8;

static_assert(MAX_TOKENS == 2 * DECODER_LANES, "the tokens are the eight columns of an MMA, of which each lane gets two");

// A step is the stretch of k that a consumer warp multiplies at a time. It is one or more of the format's blocks, each with its
// own scale, and it has one scale for the activations.
template <ggml_type type>
struct step_traits {
    using format = format_traits<type>;

    static constexpr int weights = format::weights > 4 * WARP_SIZE ? format::weights : 4 * WARP_SIZE;
    static constexpr int blocks  = weights / format::weights;
    static constexpr int bytes   = blocks * format::bytes;
    static constexpr int words   = blocks * format::words; // of four digits, for each lane and row

    static_assert(weights % format::weights == 0, "a step is a whole number of blocks");
    static_assert(weights % (4 * WARP_SIZE) == 0, "a warp loads a step's activations as whole float4");
    static_assert(format::words % 2 == 0, "an MMA takes two words of each row, and must not cross from one block into the next");
};

// One step of one token's quantized activations. They have one plane of int8, or a high and a low plane that make 16 bits.
//
//   | high plane: step::weights bytes | x_header, padded to 64 bytes | low plane, if there is one |
//
// The padding puts neighbouring columns of an MMA, be they planes or tokens, into different banks.
template <ggml_type type, int planes>
struct x_layout {
    using step = step_traits<type>;

    struct alignas(8) header {
        float scale;
        int   corrections[step::blocks]; // what the zero point adds to the dot product of a block's digits with the quants
        float sum_of_squares;            // of the activations before a norm
    };

    static constexpr int padding       = 64;
    static constexpr int header_offset = step::weights;
    static constexpr int plane_stride  = step::weights + padding;
    static constexpr int bytes         = planes * step::weights + padding;

    static_assert(planes == 1 || planes == 2, "the quants have 8 or 16 bits");
    static_assert(sizeof(header) <= padding, "the header lies in the padding");
};

// A stage of either pipeline starts with its two mbarriers.
constexpr int FULL_BARRIER  = 0;
constexpr int EMPTY_BARRIER = 8;
constexpr int STAGE_DATA    = 16;

// A line of partial sums has a float2 from each consumer warp along k, for one row pair and one token. Each line has an epilogue
// thread. The entries of warps that a short row leaves without work stay zero. The padding spreads pairs and tokens over the banks.
constexpr int SUM_STAGES      = 3;
constexpr int SUM_LINE_BYTES  = (CONSUMER_WARPS + 2) * sizeof(float2);
constexpr int SUM_TOKEN_BYTES = TILE_PAIRS * SUM_LINE_BYTES + 32;

template <int max_tokens>
struct cta_shape {
    static constexpr int epilogue_warps = max_tokens <= FEW_TOKENS ? 1 : 3;
    static constexpr int threads        = (CONSUMER_WARPS + 1 + epilogue_warps) * WARP_SIZE;

    static_assert(epilogue_warps * WARP_SIZE >= TILE_PAIRS * max_tokens, "each line of sums of a tile needs a thread");
};

// Members of type uint3 are divisors for fastdiv, and have their value in z.
struct launch_layout {
    uint3 ctas_per_channel;
    uint3 warps_k; // consumer warps that split a row. If they are fewer than 16, others take further tiles in the same stage
    uint3 tokens;
    int   columns; // of dst. Fewer than channels times tokens if a batch was cut into groups that do not come out even
    int   steps_per_row;

    // The CTAs of a matrix take its row pairs in rounds, stage_pairs each.
    struct matrix_rounds {
        int stride;      // in pairs, from one round of a CTA to its next
        int rounds;      // of every CTA
        int longer_ctas; // the first so many have one round more
    } matrices[MAX_MATRICES];

    int split_tiles; // the matrix's last so many tiles go to two CTAs each, one for each row of the pairs

    // The pipeline of weights.
    int  stage_pairs;
    int  stage_steps; // of each row: all, or a multiple of CONSUMER_WARPS
    int  row_pitch;
    int  stage_bytes;
    int  stages;
    int  stages_in_flight; // while the pipeline first fills
    int  early_stages;     // that are loaded before the PDL wait
    bool misaligned;       // some row does not start or end at a multiple of 16 bytes
    bool uses_tma;

    // For MUL_MAT_ID, at most one of these is set.
    bool guesses_expert; // the ids are probably older than the previous kernel, so they are worth reading before the wait
    bool awaits_ids;     // they are probably not. The next launch is held back until they are written, so that it can guess well

    // The pipeline of partial sums.
    int sum_stage_bytes;
    int sum_lines;

    const char * quantized_x; // by step and token, from ternary_transform; or null if the consumers quantize p.x themselves
};

// A launch can run a shared expert beside the routed ones. It has their shape, and so their layout.
struct launch_products {
    product_desc products[2];
    uint32_t     first_cta_of_second;
};

} // namespace ggml_ternary::decode
