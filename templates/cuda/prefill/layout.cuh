#pragma once

// How the prefill kernel divides its work and its shared memory.

#include "../product/pipeline.cuh"
#include "operand.cuh"
#include "../product/product.cuh"
#include "../ptx/wgmma.cuh"

namespace ggml_ternary {

constexpr int PREFILL_PAIRS   = 64;                                    // in a tile
constexpr int PREFILL_WORKERS = PREFILL_PAIRS * DECODER_LANES; // threads

// Warps. Only Hopper's code can hand their registers to the workers, so other GPUs have fewer. One more warp copies the activations.
#ifdef TERNARY_WGMMA_AVAILABLE
constexpr int PREFILL_LOADERS = 4;
constexpr int PREFILL_STORERS = 3;
#else
constexpr int PREFILL_LOADERS = 2;
constexpr int PREFILL_STORERS = 1;
#endif // TERNARY_WGMMA_AVAILABLE
constexpr int PREFILL_THREADS = PREFILL_WORKERS + (PREFILL_LOADERS + PREFILL_STORERS + 1) * WARP_SIZE;

constexpr int PREFILL_MAX_STAGES = 8;

// A tile is a tile of rows and a batch of tokens. Batches vary fastest, so that weights are fetched in one wave only.
struct prefill_grid {
    uint3 row_tiles;           // for fastdiv
    uint3 batches;             // for fastdiv
    uint3 batches_per_channel; // for fastdiv
    int   whole_tiles;         // each later tile is `splits` jobs
    uint3 splits;              // for fastdiv
    int   jobs;
    bool  staged;          // tiles go to dst by way of shared memory
    bool  staged_residual; // and the bias of whole tiles comes that way
    bool  direct_bias;     // or the workers load it themselves
    int   stages;

    const char * operands;
    float2 *     parts; // of split tiles

    // With experts, the device makes the batches and `batches` and `jobs` are only bounds. Rows then vary fastest.
    // The first two are read before the wait for the previous kernel, so their loads must bypass L1.
    const int * batch_count;
    const int * batch_experts;
    const int * batch_columns; // for each token of each batch

    __device__ int count_jobs() const { return warp_uniform(batch_count ? __ldcg(batch_count) * row_tiles.z : jobs); }

    // A CUDA block's last tile has nothing to overlap with, and its workers write it soonest themselves.
    __device__ bool is_staged(const int index, const int job_count) const { return staged && index + int(gridDim.x) < job_count; }
};

// Blocks `begin` to `end` - 1 of one tile.
template <int width>
struct prefill_job {
    int row_tile;
    int batch;
    int begin;
    int end;

    __device__ prefill_job(const product_desc & p, const prefill_grid & grid, int index) : begin(0), end(p.blocks) {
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

    __device__ row_pair pair(const product_desc & p, const int index) const {
        const int matrix = p.matrix_of(row_tile);
        return { p, matrix, (row_tile - p.matrices[matrix].first_part) * PREFILL_PAIRS + index };
    }

    __device__ int64_t weights_offset(const product_desc & p, const prefill_grid & grid) const {
        return p.ids ? __ldcg(grid.batch_experts + batch) * p.weight_strides[0]
                     : p.channel_weights(keep_in_register(fastdiv(batch, grid.batches_per_channel)));
    }

    // From the batch's token `first` on.
    __device__ column_range dense_columns(const product_desc & p, const prefill_grid & grid, const int first) const {
        const uint2 at    = fast_div_modulo(batch, grid.batches_per_channel);
        const int   token = at.y * width + first;
        return { int(at.x) * p.tokens + token, p.tokens - token };
    }

    // Negative if the batch has no such token.
    __device__ int column(const product_desc & p, const prefill_grid & grid, const int token) const {
        const column_range dense = dense_columns(p, grid, token);
        return p.ids ? grid.batch_columns[batch * width + token] : dense.has(0) ? dense.first : -1;
    }
};

// Like column_range, for a batch whose tokens the routing has picked.
template <int width>
struct routed_columns {
    static constexpr int first = 0;

    int columns[width / 4];

    __device__ routed_columns(const prefill_grid & grid, const int batch) {
#pragma unroll
        for (int i = 0; i < width / 4; i += 2) {
            const int2 two =
                ((const int2 *) grid.batch_columns)[(batch * width + column_range::offset(i)) / 2 + threadIdx.x % DECODER_LANES];
            columns[i + 0] = two.x;
            columns[i + 1] = two.y;
        }
    }

    __device__ int offset(const int i) const { return columns[i]; }

    __device__ bool has(const int i) const { return columns[i] >= 0; }
};

// What the workers need to start a job. A loader works it out ahead of them, and puts it where the first stage lacks an operand.
struct alignas(16) job_header {
    float2  scales;
    int     steps;
    uint8_t skews[2]; // of the first pair's first blocks
};

// A stage holds the activations of one step and the weights of the next, so a job takes one stage more than it has steps.
template <ggml_type type, int width>
struct alignas(1024) prefill_stage {
    static constexpr int pitch = row_pitch(format_traits<type>::bytes);

    uint8_t operand[operand_layout<type>{ width }.bytes()];
    alignas(128) uint8_t rows[2][PREFILL_PAIRS][pitch];
    uint64_t loaded;
    uint64_t consumed;
};

// A finished tile on its way to dst. The padding spreads a worker's tokens over the banks.
template <int width>
struct staged_tile {
    static constexpr int pitch = (2 * PREFILL_PAIRS + 4) * sizeof(float);

    uint64_t ready; // for the workers
    uint64_t filled;
    uint8_t  values[width][pitch];
};

// Shared memory holds the stages, then a wgmma operand of 64 rows in pieces of 8 rows and 16 bytes, then perhaps a staged tile.
constexpr int PRESET_FACTORS_BYTES = 64 * 32;

} // namespace ggml_ternary
