#pragma once

// How the prefill kernel divides its work and its shared memory.

#include "pipeline.cuh"
#include "prefill-operand.cuh"
#include "product.cuh"

constexpr int TERNARY_WARPGROUP       = 4 * WARP_SIZE;
constexpr int TERNARY_PREFILL_PAIRS   = 64;                                    // in a tile
constexpr int TERNARY_PREFILL_WORKERS = TERNARY_PREFILL_PAIRS * TERNARY_LANES; // threads
constexpr int TERNARY_PREFILL_THREADS = TERNARY_PREFILL_WORKERS + 2 * TERNARY_WARPGROUP;

// A tile is a tile of rows and a batch of tokens. Batches vary fastest, so that weights are fetched in one wave only.
struct ternary_prefill_grid {
    uint3 row_tiles;           // for fastdiv
    uint3 batches;             // for fastdiv
    uint3 batches_per_channel; // for fastdiv
    int   whole_tiles;         // each later tile is `splits` jobs
    uint3 splits;              // for fastdiv
    int   jobs;

    const void * operands;
    float2 *     parts; // of split tiles

    // With experts, the device makes the batches and `batches` is only a bound. Rows then vary fastest.
    const int * batch_experts; // negative after the last batch
    const int * batch_columns; // for each token of each batch
};

// Blocks `begin` to `end` - 1 of one tile.
template <int width>
struct ternary_prefill_job {
    int row_tile;
    int batch;
    int begin;
    int end;

    __device__ ternary_prefill_job(const ternary_product & p, const ternary_prefill_grid & grid, int index) : begin(0), end(p.blocks) {
        if (index >= grid.whole_tiles) {
            const uint2 at = fast_div_modulo(index - grid.whole_tiles, grid.splits);
            index          = grid.whole_tiles + at.x;
            begin          = fastdiv(p.blocks * at.y, grid.splits);
            end            = fastdiv(p.blocks * (at.y + 1), grid.splits);
        }
        const uint2 at = fast_div_modulo(index, p.ids ? grid.row_tiles : grid.batches);
        row_tile       = p.ids ? at.y : at.x;
        batch          = p.ids ? at.x : at.y;
    }

    __device__ ternary_pair pair(const ternary_product & p, const int index) const {
        const int matrix = p.matrix_of(row_tile);
        return { p, matrix, (row_tile - p.matrices[matrix].first_part) * TERNARY_PREFILL_PAIRS + index };
    }

    __device__ bool exists(const ternary_product & p, const ternary_prefill_grid & grid) const {
        return !p.ids || grid.batch_experts[batch] >= 0;
    }

    __device__ int64_t weights_offset(const ternary_product & p, const ternary_prefill_grid & grid) const {
        return p.ids ? grid.batch_experts[batch] * p.weight_strides[0]
                     : p.channel_weights(ternary_keep(fastdiv(batch, grid.batches_per_channel)));
    }

    // Those of a worker's accumulators from `first` on.
    __device__ ternary_columns dense_columns(const ternary_product & p, const ternary_prefill_grid & grid, const int first) const {
        const uint2 at    = fast_div_modulo(batch, grid.batches_per_channel);
        const int   token = at.y * width + 2 * (threadIdx.x % TERNARY_LANES) + ternary_columns::offset(first);
        return { int(at.x) * p.tokens + token, p.tokens - token };
    }
};

// Like ternary_columns, for a batch whose tokens the routing has picked.
template <int width>
struct ternary_routed_columns {
    static constexpr int first = 0;

    int columns[width / 4];

    __device__ ternary_routed_columns(const ternary_prefill_grid & grid, const int batch) {
#pragma unroll
        for (int i = 0; i < width / 4; i += 2) {
            const int2 two =
                ((const int2 *) grid.batch_columns)[(batch * width + ternary_columns::offset(i)) / 2 + threadIdx.x % TERNARY_LANES];
            columns[i + 0] = two.x;
            columns[i + 1] = two.y;
        }
    }

    __device__ int offset(const int i) const { return columns[i]; }

    __device__ bool has(const int i) const { return columns[i] >= 0; }
};

// A stage holds the activations of one step and the weights of the next, so a job takes one stage more than it has steps.
template <ggml_type type, int width>
struct alignas(1024) ternary_prefill_stage {
    static constexpr int pitch = ternary_row_pitch(ternary_format<type>::bytes);

    ternary_operand<type, width> operand;
    alignas(128) uint8_t rows[2][TERNARY_PREFILL_PAIRS][pitch];
    uint64_t loaded;
    uint64_t consumed;
};

template <ggml_type type, int width>
struct ternary_prefill_shared {
    using stage = ternary_prefill_stage<type, width>;

    static constexpr int stages = std::min<int>(8, 200 * 1024 / sizeof(stage));

    stage    ring[stages];
    uint32_t preset_factors[8][2][8][4]; // a wgmma operand of 64 rows, in pieces of 8 rows and 16 bytes
};
