#pragma once

// How the decode kernel divides its work and its shared memory: a ring of slots, records of activations, and sums.

#include "pipeline.cuh"
#include "product.cuh"

constexpr int TERNARY_DECODE_PAIRS   = 8;  // in a tile
constexpr int TERNARY_DECODE_WORKERS = 16; // warps, and so the most blocks in a panel
constexpr int TERNARY_DECODE_SERVERS = 2;  // warps, one for each side of a pair
constexpr int TERNARY_DECODE_THREADS = (TERNARY_DECODE_WORKERS + TERNARY_DECODE_SERVERS) * WARP_SIZE;

// Named barriers.
constexpr int TERNARY_BARRIERS_READY = 1;
constexpr int TERNARY_RECORDS_READY  = 2;

// A slot is two barriers and then rows: the first side of all its pairs, then the second.
constexpr int TERNARY_SLOT_LOADED   = 0;
constexpr int TERNARY_SLOT_CONSUMED = 8;
constexpr int TERNARY_SLOT_ROWS     = 16;

struct alignas(8) ternary_record_scale {
    float scale;
    int   correction;
    float sum_of_squares; // of the activations, for a norm
};

// A record is one block of one token: the quants and then a ternary_record_scale.
// The padding puts neighbouring tokens in different banks.
static constexpr __host__ __device__ int ternary_record_bytes(const int weights) {
    return weights + 64;
}

// The sums of one pair and token are a float2 from each worker, and padding.
constexpr int TERNARY_SUMS_PITCH = (TERNARY_DECODE_WORKERS + 2) * sizeof(float2);

struct ternary_decode_layout {
    uint3 shares; // CUDA blocks for each channel, for fastdiv
    uint3 panel;  // blocks, for fastdiv
    uint3 tokens; // for fastdiv
    int   round_pairs;
    int   slot_pairs;
    int   pitch; // of a row in a slot
    int   slot_bytes;
    int   slots;
    int   slots_in_flight; // while the ring first fills
    int   early_slots;     // that are loaded before the previous kernel has ended
    int   records_bytes;
    int   sums_bytes; // of a round, by tile, token and pair; rounds take turns with two such sets

    int share_pairs[TERNARY_MAX_MATRICES];
    int larger_shares[TERNARY_MAX_MATRICES]; // the first so many have one pair more
};

// The rows of one CUDA block.
struct ternary_decode_share {
    int channel;
    int matrix;
    int first_pair;
    int pairs;

    __device__ ternary_decode_share(const ternary_product & p, const ternary_decode_layout & l) {
        const uint2 place = fast_div_modulo(blockIdx.x, l.shares);

        channel = place.x;
        matrix  = p.matrix_of(place.y);

        const int index = place.y - p.matrices[matrix].first_part;

        first_pair = index * l.share_pairs[matrix] + min(index, l.larger_shares[matrix]);
        pairs      = l.share_pairs[matrix] + (index < l.larger_shares[matrix]);
    }

    __device__ ternary_pair pair(const ternary_product & p, const int index) const { return { p, matrix, first_pair + index }; }
};
