#pragma once

// How the decode kernel divides its work and its shared memory: a ring of weights, a ring of sums, and records of activations.

#include "../product/pipeline.cuh"
#include "../product/product.cuh"

namespace ggml_ternary {

constexpr int DECODE_PAIRS   = 8;  // in a tile
constexpr int DECODE_WORKERS = 16; // warps, and so the most blocks in a panel

// The kernel has instances for one token, for so many, and for eight.
constexpr int DECODE_FEW_TOKENS = 4;

// A slot of either ring is two barriers and then its contents.
// A slot of weights holds the first side of all its pairs and then the second.
constexpr int SLOT_FILLED   = 0;
constexpr int SLOT_EMPTIED  = 8;
constexpr int SLOT_CONTENTS = 16;

// A row of sums is a float2 from each worker of a team, for one pair and token. Rows go by team, token and pair, and each has
// a finishing thread. Columns that a short panel does without stay zero. The padding spreads rows and tokens over the banks.
constexpr int SUMS_ROW_BYTES   = (DECODE_WORKERS + 2) * sizeof(float2);
constexpr int SUMS_TOKEN_BYTES = DECODE_PAIRS * SUMS_ROW_BYTES + 32;

// What depends on the most tokens that an instance of the kernel takes.
template <int max_tokens>
struct decode_shape {
    static constexpr bool is_small = max_tokens <= DECODE_FEW_TOKENS;

    static constexpr int finishers = is_small ? 1 : 3; // warps
    static constexpr int threads   = (DECODE_WORKERS + 1 + finishers) * WARP_SIZE;
    static constexpr int max_sums  = finishers * WARP_SIZE / DECODE_PAIRS; // teams times tokens
};

constexpr int DECODE_SUMS_SLOTS = 3;

struct alignas(8) record_scale {
    float scale;
    int   correction;
    float sum_of_squares; // of the activations, for a norm
};

// A record is one block of one token: the quants and then a record_scale. Records go by team, block and token.
// The padding puts neighbouring tokens in different banks.
static constexpr __host__ __device__ int record_bytes(const int weights) {
    return weights + 64;
}

struct decode_layout {
    uint3 shares;  // CUDA blocks for each channel, for fastdiv
    uint3 panel;   // workers in a team, for fastdiv
    uint3 tokens;  // for fastdiv
    int   columns; // of dst; fewer than channels times tokens if a batch was cut into groups that do not come out even

    struct turns {
        int stride; // in pairs
        int steps;
        int longer_shares; // the first so many have one step more
    } matrices[MAX_MATRICES];

    int  slot_pairs;
    int  slot_blocks; // of each row: all of them, or whole panels
    int  pitch;       // of a row in a slot
    int  slot_bytes;
    int  slots;
    int  slots_in_flight; // while the ring first fills
    int  early_slots;     // that are loaded before the previous kernel has ended
    bool skewed;          // some row starts between two chunks
    bool bulk_copies;
    bool guess_expert; // the ids are probably older than the previous kernel
    bool await_ids;    // they are probably not, and the next launch is held back until they are written

    int sums_slot_bytes;
    int finishers; // threads

    int halved_tiles; // the last so many go to two CUDA blocks each, one for each side
};

// A launch can add a shared expert to the routed ones. It has their shape, and so their layout.
struct decode_products {
    product_desc products[2];
    uint32_t        first_of_second; // CUDA block
};

// The rows of one CUDA block: as many pairs as a slot holds, again and again. The blocks of a matrix take turns, so that together
// they read it from start to end.
struct decode_share {
    bool is_spare; // it repeats the work of another block and drops the results, only to hold its SM for as long
    int  channel;
    int  matrix;
    int  first_pair;
    int  stride; // in pairs
    int  pairs;  // from the first to the end of the matrix, plus half_shift
    int  steps;
    int  repeated_tokens; // the last group starts so many tokens early, and drops their results

    // After its steps, a block may take one side of a halved tile. For a second side, that tile is the next of an earlier block.
    int half_pair;  // where this block's next tile would start; INT_MAX if it takes no half
    int half_side;  // of no effect if it takes none
    int half_shift; // in pairs, from half_pair back to the tile

    __device__ decode_share(const product_desc & p, const decode_layout & l, const int index, const bool halves) {
        const uint2 place = fast_div_modulo(index, l.shares);

        is_spare = int(place.x) >= p.channels;
        channel  = min(int(place.x), p.channels - 1);
        matrix   = p.matrix_of(place.y);

        const int turn = place.y - p.matrices[matrix].first_part;

        repeated_tokens = max((channel + 1) * p.tokens - l.columns, 0);

        first_pair = turn * l.slot_pairs;
        stride     = l.matrices[matrix].stride;
        pairs      = pair(p, 0).pairs_left(0);
        steps      = l.matrices[matrix].steps + (turn < l.matrices[matrix].longer_shares);

        const bool has_half = halves && turn < 2 * l.halved_tiles;

        half_pair  = has_half ? steps * stride : INT_MAX;
        half_side  = halves && turn >= l.halved_tiles;
        half_shift = has_half && half_side ? l.halved_tiles * DECODE_PAIRS : 0;
        pairs += half_shift;
    }

    __device__ int shift(const int pair) const { return pair == half_pair ? half_shift : 0; }

    // How far the steps go on one side, if so many pairs of the matrix have a row there.
    __device__ int reach(const int side, const int left) const { return side == half_side ? left + half_shift : min(left, half_pair); }

    __device__ row_pair pair(const product_desc & p, const int index) const { return { p, matrix, first_pair + index }; }
};

// The order in which the weights of a share pass through the ring.
struct decode_cursor {
    int pair  = 0;
    int block = 0;

    __device__ bool is_within(const decode_share & share) const { return pair < share.pairs; }

    __device__ void advance(const product_desc & p, const decode_layout & l, const decode_share & share) {
        block += l.slot_blocks;
        if (block >= p.blocks) {
            block = 0;
            pair += share.stride;
        }
    }
};

} // namespace ggml_ternary
