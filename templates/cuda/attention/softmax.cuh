#pragma once

// The online softmax of a warp, on tensor cores. Both products are transposed, so that the cells and the head's values take the
// long side of mma.sync and the few queries the short one:
//
//   scores   [16 cells x 8 queries]   = K  [16 cells x size] * Q' [size x 8 queries]
//   weighted [size x 8 queries]      += V' [size x 16 cells] * weights [16 cells x 8 queries]
//
// In both results lane i has queries 2 * (i % 4) and the next, so it can rescale its sums without a shuffle.
// Scores are kept in units of log 2.

#include "../ptx/mma-f16.cuh"
#include "../ptx/warp.cuh"
#include "layout.cuh"

namespace ggml_ternary::attention {

constexpr float NO_SCORE = -FLT_MAX / 2; // finite, so that the difference of two is no NaN
constexpr float LOG2_E   = 1.44269504f;

// Two values of one query's softmax over some of the cells.
struct alignas(16) partial_softmax {
    float2 weighted = {};
    float  highest  = NO_SCORE;
    float  total    = 0.0f;

    __device__ float2 result() const { return total == 0.0f ? float2{} : float2{ weighted.x / total, weighted.y / total }; }

    // Merges part(0) to part(count - 1), always in that order, so that results repeat.
    template <int count, typename F>
    static __device__ __forceinline__ partial_softmax merge(const F part) {
        partial_softmax parts[count], all;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            parts[i]    = part(i);
            all.highest = fmaxf(all.highest, parts[i].highest);
        }
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const float factor = exp2f(parts[i].highest - all.highest);

            all.weighted = { all.weighted.x + factor * parts[i].weighted.x, all.weighted.y + factor * parts[i].weighted.y };
            all.total += factor * parts[i].total;
        }
        return all;
    }
};

template <int size>
class online_softmax {
    static constexpr int pitch       = cta_shape<size>::pitch;
    static constexpr int step_values = 16; // of a head, for each mma.sync
    static constexpr int step_bytes  = step_values * sizeof(half);
    static constexpr int steps       = size / step_values;

    const int lane = threadIdx.x % WARP_SIZE;

    const char * query_row; // this lane's address for ldmatrix. Loading the queries for each tile costs less than their registers would

    float weighted[steps][4] = {};
    float highest[2]         = { NO_SCORE, NO_SCORE };
    float totals[2]          = {}; // of this lane's cells only
    float scores[4];

    // Combines the values of the eight lanes that have the same queries.
    template <typename F>
    static __device__ __forceinline__ float over_cells(float value, const F combine) {
#pragma unroll
        for (int distance = 4; distance < WARP_SIZE; distance *= 2) {
            value = combine(value, __shfl_xor_sync(FULL_WARP, value, distance));
        }
        return value;
    }

    __device__ __forceinline__ void raise_highest() {
#pragma unroll
        for (int query = 0; query < 2; ++query) {
            const float own    = fmaxf(highest[query], fmaxf(scores[query], scores[query + 2]));
            const float raised = over_cells(own, [](const float a, const float b) { return fmaxf(a, b); });
            const float factor = exp2f(highest[query] - raised);

            highest[query] = raised;
            totals[query] *= factor;
#pragma unroll
            for (int step = 0; step < steps; ++step) {
                weighted[step][query] *= factor;
                weighted[step][query + 2] *= factor;
            }
        }
    }

  public:
    // The queries are F16 rows in shared memory. The last of them also fills the unused places.
    __device__ __forceinline__ online_softmax(const char * rows, const int count)
        : query_row(rows + min(lane % 8, count - 1) * pitch + lane / 8 * CP_ASYNC_BYTES) {}

    __device__ __forceinline__ void score(const char * keys, const half2 (&masks)[2], const float scale) {
        float dots[2][4] = {}; // two chains, since each mma.sync waits for the one before
#pragma unroll
        for (int step = 0; step < steps; step += 2) {
            uint32_t queries[4];
            load_matrices(queries, query_row + step * step_bytes);
#pragma unroll
            for (int chain = 0; chain < 2; ++chain) {
                uint32_t key[4];
                load_matrices(key, keys + lane % 16 * pitch + lane / 16 * CP_ASYNC_BYTES + (step + chain) * step_bytes);
                mma_f16(dots[chain], key, queries[2 * chain], queries[2 * chain + 1]);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float mask = i % 2 == 0 ? __low2float(masks[i / 2]) : __high2float(masks[i / 2]);

            scores[i] = ((dots[0][i] + dots[1][i]) * scale + mask) * LOG2_E;
        }
    }

    // Adds the values of the cells that were scored last.
    __device__ __forceinline__ void add(const char * values) {
        // After the first few tiles, a new highest score is rare.
        if (__any_sync(FULL_WARP, fmaxf(scores[0], scores[2]) > highest[0] || fmaxf(scores[1], scores[3]) > highest[1])) {
            raise_highest();
        }

        uint32_t weights[2];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const half2 pair = __floats2half2_rn(exp2f(scores[2 * i] - highest[0]), exp2f(scores[2 * i + 1] - highest[1]));

            totals[0] += __low2float(pair);
            totals[1] += __high2float(pair);
            weights[i] = transpose_matrix(reinterpret_cast<const uint32_t &>(pair));
        }
#pragma unroll
        for (int step = 0; step < steps; ++step) {
            uint32_t value[4];
            load_matrices_transposed(value,
                                     values + (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * CP_ASYNC_BYTES + step * step_bytes);
            mma_f16(weighted[step], value, weights[0], weights[1]);
        }
    }

    __device__ __forceinline__ void store(warp_sums<size> & sums) const {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int   query = 2 * (lane % 4) + i;
            const float total = over_cells(totals[i], [](const float a, const float b) { return a + b; });
            if (lane < 4) {
                sums.weights[query] = { highest[i], total };
            }
#pragma unroll
            for (int step = 0; step < steps; ++step) {
                sums.weighted[query][step * step_values + lane / 4]     = weighted[step][i];
                sums.weighted[query][step * step_values + lane / 4 + 8] = weighted[step][i + 2];
            }
        }
    }
};

} // namespace ggml_ternary::attention
