#pragma once

// Which rows a CTA of the decode kernel computes.
//
// A CTA works on one matrix of one channel. The CTAs of a matrix take its tiles in turn, so that together they read it from start
// to end, which HBM serves 7% faster than a range for each. With four CTAs and ten tiles:
//
//            round 0    round 1    round 2          or, with split tiles, round 2
//   CTA 0    tile 0     tile 4     tile 8           tile 8, first row of each pair
//   CTA 1    tile 1     tile 5     tile 9           tile 9, first row
//   CTA 2    tile 2     tile 6                      tile 8, second row
//   CTA 3    tile 3     tile 7                      tile 9, second row

#include "layout.cuh"

namespace ggml_ternary::decode {

// Positions count row pairs from the CTA's first one.
struct cta_work {
    bool is_spare; // it repeats another CTA's work and drops the results, only so that its SM is taken for as long as the others
    int  channel;
    int  matrix;
    int  first_pair;
    int  stride;
    int  end;             // the position at which the CTA has no more work
    int  rounds;          // of whole tiles
    int  repeated_tokens; // the last group of a regrouped batch starts so many tokens early, and drops their results

    // A CTA that takes the second rows of a split tile finds it split_shift pairs before the place of its own next tile.
    // Positions, `end` among them, always name that place, and only an address subtracts shift_at.
    int split_position; // INT_MAX if the CTA has no split tile
    int split_row;      // of each pair: 0 or 1
    int split_shift;

    __device__ cta_work(const product_desc & p, const launch_layout & l, const int cta, const bool has_split_tiles) {
        const uint2 place = fast_div_modulo(cta, l.ctas_per_channel); // channel, CTA within it

        is_spare = int(place.x) >= p.channels;
        channel  = min(int(place.x), p.channels - 1);
        matrix   = p.matrix_of(place.y);

        const int rank = place.y - p.matrices[matrix].first_part; // among the CTAs of the matrix

        repeated_tokens = max((channel + 1) * p.tokens - l.columns, 0);

        first_pair = rank * l.stage_pairs;
        stride     = l.matrices[matrix].stride;
        end        = pair(p, 0).pairs_left(0);
        rounds     = l.matrices[matrix].rounds + (rank < l.matrices[matrix].longer_ctas);

        const bool takes_split_tile = has_split_tiles && rank < 2 * l.split_tiles;

        split_position = takes_split_tile ? rounds * stride : INT_MAX;
        split_row      = has_split_tiles && rank >= l.split_tiles;
        split_shift    = takes_split_tile && split_row ? l.split_tiles * TILE_PAIRS : 0;
        end += split_shift;
    }

    __device__ int shift_at(const int position) const { return position == split_position ? split_shift : 0; }

    // The position at which the CTA stops storing row 0 or 1 of a pair, if `pairs_left` pairs of the matrix have such a row.
    __device__ int end_of_row(const int row, const int pairs_left) const {
        return row == split_row ? pairs_left + split_shift : min(pairs_left, split_position);
    }

    __device__ row_pair pair(const product_desc & p, const int position) const { return { p, matrix, first_pair + position }; }
};

// The order in which a CTA's weights pass through the pipeline: along k, and then on to the next round.
struct stage_cursor {
    int position = 0;
    int step     = 0;

    __device__ bool is_within(const cta_work & work) const { return position < work.end; }

    __device__ void advance(const launch_layout & l, const cta_work & work) {
        step += l.stage_steps;
        if (step >= l.steps_per_row) {
            step = 0;
            position += work.stride;
        }
    }
};

} // namespace ggml_ternary::decode
