#pragma once

// How the prefill kernel divides a product into jobs. Each CTA takes jobs blockIdx.x, blockIdx.x + gridDim.x, and so on.
//
//                 batches of `width` tokens ->
//                +-------+-------+-------+
//   tiles of     | job 0 | job 1 | job 2 |    Batches vary fastest, so that a row's weights are fetched from HBM in one wave only.
//   128 rows     +-------+-------+-------+
//                | job 3 | ...           |
//                +-------+-------+-------+
//                | a | b | a | b | a | b |    Split-K: each tile of a last, partial wave is several jobs, with a range of steps each.
//                +-------+-------+-------+
//
// With experts, a batch is tokens that share an expert (routing.cuh). Rows then vary fastest, and no tile is split.

#include "../product/product.cuh"
#include "../ptx/warp.cuh"

namespace ggml_ternary::prefill {

constexpr int TILE_PAIRS = 64; // of rows, as product.cuh pairs them

struct job_grid {
    uint3 row_tiles;           // for fastdiv
    uint3 batches;             // for fastdiv
    uint3 batches_per_channel; // for fastdiv
    int   whole_tiles;         // each later tile is `splits` jobs
    uint3 splits;              // for fastdiv
    int   jobs;
    int   steps;  // in a row
    int   stages; // of the pipeline

    bool has_staged_tiles;    // tiles go to dst by way of shared memory and the epilogue warps
    bool has_staged_residual; // and the bias of whole tiles comes that way
    bool has_direct_bias;     // or the consumers load it themselves

    const char * operands;
    float2 *     partial_sums; // of split tiles

    // With experts, ternary_route makes the batches, and `batches` and `jobs` are only bounds.
    // The first two are read before the wait for the previous kernel, so their loads must bypass L1.
    const int * batch_count;
    const int * batch_experts;
    const int * batch_columns; // for each token of each batch

    __device__ int count_jobs() const { return warp_uniform(batch_count ? __ldcg(batch_count) * row_tiles.z : jobs); }

    // A CTA's last tile has nothing to overlap with, so its consumers write it soonest themselves.
    __device__ bool is_staged(const int index, const int job_count) const { return has_staged_tiles && index + int(gridDim.x) < job_count; }
};

// Steps `begin` to `end` - 1 of one tile.
template <int width>
struct tile_job {
    int row_tile;
    int batch;
    int begin;
    int end;

    __device__ tile_job(const product_desc & p, const job_grid & grid, int index) : begin(0), end(grid.steps) {
        if (index >= grid.whole_tiles) {
            const uint2 at = fast_div_modulo(index - grid.whole_tiles, grid.splits);
            index          = grid.whole_tiles + at.x;
            begin          = fastdiv(grid.steps * at.y, grid.splits);
            end            = fastdiv(grid.steps * (at.y + 1), grid.splits);
        }
        const uint2 at = fast_div_modulo(index, p.ids ? grid.row_tiles : grid.batches);
        row_tile       = p.ids ? at.y : at.x;
        batch          = p.ids ? at.x : at.y;
    }

    __device__ row_pair pair(const product_desc & p, const int index) const {
        const int matrix = p.matrix_of(row_tile);
        return { p, matrix, (row_tile - p.matrices[matrix].first_part) * TILE_PAIRS + index };
    }

    // In bytes, from the start of a matrix to the batch's expert or channel.
    __device__ int64_t weights_offset(const product_desc & p, const job_grid & grid) const {
        return p.ids ? __ldcg(grid.batch_experts + batch) * p.weight_strides[0]
                     : p.channel_weights(keep_in_register(fastdiv(batch, grid.batches_per_channel)));
    }

    // The columns of dst from the batch's token `first` on, for a product without experts.
    __device__ column_range dense_columns(const product_desc & p, const job_grid & grid, const int first) const {
        const uint2 at    = fast_div_modulo(batch, grid.batches_per_channel);
        const int   token = at.y * width + first;
        return { int(at.x) * p.tokens + token, p.tokens - token };
    }

    // The column of dst for one of the batch's tokens. Negative if the batch has no such token.
    __device__ int column(const product_desc & p, const job_grid & grid, const int token) const {
        const column_range dense = dense_columns(p, grid, token);
        return p.ids ? grid.batch_columns[batch * width + token] : dense.has(0) ? dense.first : -1;
    }
};

// Like column_range, for a batch whose tokens the routing has picked.
template <int width>
struct routed_columns {
    static constexpr int first = 0;

    int columns[width / 4];

    __device__ routed_columns(const job_grid & grid, const int batch) {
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

} // namespace ggml_ternary::prefill
