#pragma once

// Blocks of 16 by 16 values in a warp's registers, and the tiles in shared memory from which they are loaded.

#include "../ptx/mma-f16.cuh"
#include "layer.cuh"

namespace ggml_ternary::delta_net {

constexpr int FRAGMENT_SIZE = 16;

// Halves, as an operand of mma.
struct fragment {
    uint32_t words[4];
};

// Floats, as the result of mma. A lane has four pairs of neighbouring columns. Rounded to halves, they are the words of a left operand.
struct accumulator {
    static constexpr int PAIRS = 4;

    float values[2][4] = {};

    static __device__ __forceinline__ int row(const int pair) { return threadIdx.x % WARP_SIZE / 4 + pair % 2 * 8; }

    static __device__ __forceinline__ int column(const int pair) { return threadIdx.x % 4 * 2 + pair / 2 * 8; }

    __device__ __forceinline__ float2 get(const int pair) const {
        return { values[pair / 2][pair % 2 * 2], values[pair / 2][pair % 2 * 2 + 1] };
    }

    __device__ __forceinline__ void set(const int pair, const float2 value) {
        values[pair / 2][pair % 2 * 2]     = value.x;
        values[pair / 2][pair % 2 * 2 + 1] = value.y;
    }

    __device__ __forceinline__ void add_product(const fragment & left, const fragment & right) {
        mma_f16(values[0], left.words, right.words[0], right.words[1]);
        mma_f16(values[1], left.words, right.words[2], right.words[3]);
    }

    // Multiplies each column by its factor.
    __device__ __forceinline__ void scale_columns(const float * factors) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) {
            const float2 factor = *(const float2 *) (factors + column(pair));
            set(pair, { get(pair).x * factor.x, get(pair).y * factor.y });
        }
    }

    __device__ __forceinline__ fragment rounded() const {
        fragment result;
#pragma unroll
        for (int pair = 0; pair < PAIRS; ++pair) {
            const half2 halves = __float22half2_rn(get(pair));
            result.words[pair] = (const uint32_t &) halves;
        }
        return result;
    }
};

// A matrix of halves. The 16-byte pieces of each row are permuted, so that those of eight rows lie in different banks.
template <int rows, int columns>
struct alignas(16) half_tile {
    static_assert(rows % FRAGMENT_SIZE == 0 && columns % 64 == 0, "whole fragments, and rows of whole sets of banks");

    half values[rows * columns];

    static __device__ __forceinline__ uint32_t index(const uint32_t row, const uint32_t column) {
        return row * columns + (column ^ row % 8 * 8);
    }

    __device__ __forceinline__ half & at(const int row, const int column) { return values[index(row, column)]; }

    // The block in row i and column j of blocks, as an operand of accumulator::add_product. The tile must be in shared memory.
    __device__ __forceinline__ fragment left(const int i, const int j) const { return load<false, true>(i, j); }

    __device__ __forceinline__ fragment right(const int i, const int j) const { return load<true, true>(i, j); }

    __device__ __forceinline__ fragment left_transposed(const int i, const int j) const { return load<true, false>(i, j); }

    __device__ __forceinline__ fragment right_transposed(const int i, const int j) const { return load<false, false>(i, j); }

  private:
    // The block's four quarters are taken either down and then across, or across and then down.
    template <bool transposed, bool down_first>
    __device__ __forceinline__ fragment load(const int i, const int j) const {
        const uint32_t lane    = threadIdx.x % WARP_SIZE;
        const uint32_t quarter = lane / 8;
        const uint32_t row     = (down_first ? quarter % 2 : quarter / 2) * 8 + lane % 8;
        const uint32_t column  = (down_first ? quarter / 2 : quarter % 2) * 8;

        // The permutation stays within 64 columns, so most of the offset is a constant.
        const int own    = index(row, j % 4 * FRAGMENT_SIZE + column);
        const int offset = i * FRAGMENT_SIZE * columns + j / 4 * 64;

        fragment result;
        if constexpr (transposed) {
            load_matrices_transposed(result.words, values + own + offset);
        } else {
            load_matrices(result.words, values + own + offset);
        }
        return result;
    }
};

} // namespace ggml_ternary::delta_net
