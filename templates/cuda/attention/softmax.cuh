#pragma once

// The running softmax of four heads of Q over the cells that one group of lanes sees. A lane holds eight values of each head.

#include "../../common.cuh"

namespace ggml_ternary {

constexpr int ATTENTION_HEADS = 4;

constexpr float NO_SCORE = -FLT_MAX / 2; // finite, so that the difference of two is no NaN

template <int size>
struct online_softmax {
    static constexpr int lanes = size / 8;

    alignas(16) float queries[ATTENTION_HEADS][8];
    alignas(16) float weighted[ATTENTION_HEADS][8] = {};

    // Of head lane % 4.
    float highest = NO_SCORE;
    float total   = 0.0f;

    // A cell that the mask hides must come as zeros, since the cache may hold anything there.
    __device__ __forceinline__ void add(const uint4 & key, const uint4 & value, const float mask) {
        const float score       = dot(key) + mask;
        const float new_highest = fmaxf(highest, score);
        const float shrink      = expf(highest - new_highest);
        const float weight      = expf(score - new_highest);

        if (__any_sync(0xFFFFFFFF, new_highest > highest && total > 0.0f)) {
            for_each_value(shrink, [](float & sum, const float factor, int) { sum *= factor; });
        }
        highest = new_highest;
        total   = total * shrink + weight;
        for_each_value(weight, [&](float & sum, const float factor, const int i) { sum += factor * at(value, i); });
    }

  private:
    static __device__ __forceinline__ float at(const uint4 & halves, const int i) { return __half2float(((const half *) &halves)[i]); }

    // Each of two lanes keeps one of the two sums.
    static __device__ __forceinline__ float split_sum(const float first, const float second, const int distance) {
        const bool upper = threadIdx.x & distance;
        return (upper ? second : first) + __shfl_xor_sync(0xFFFFFFFF, upper ? first : second, distance);
    }

    __device__ __forceinline__ float dot(const uint4 & key) const {
        float dots[ATTENTION_HEADS] = {};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
#pragma unroll
            for (int head = 0; head < ATTENTION_HEADS; ++head) {
                dots[head] += queries[head][i] * at(key, i);
            }
        }
        float sum = split_sum(split_sum(dots[0], dots[1], 1), split_sum(dots[2], dots[3], 1), 2);
#pragma unroll
        for (int distance = ATTENTION_HEADS; distance < lanes; distance *= 2) {
            sum += __shfl_xor_sync(0xFFFFFFFF, sum, distance);
        }
        return sum;
    }

    // Calls visit(weighted sum, its head's factor, index).
    template <typename F>
    __device__ __forceinline__ void for_each_value(const float own_factor, const F visit) {
#pragma unroll
        for (int head = 0; head < ATTENTION_HEADS; ++head) {
            const float factor = __shfl_sync(0xFFFFFFFF, own_factor, head, ATTENTION_HEADS);
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                visit(weighted[head][i], factor, i);
            }
        }
    }
};

// Two values of one head's softmax over some of the cells.
struct alignas(16) partial_softmax {
    float2 weighted = {};
    float  highest  = NO_SCORE;
    float  total    = 0.0f;

    __device__ float2 result() const { return total == 0.0f ? float2{} : float2{ weighted.x / total, weighted.y / total }; }

    __device__ void add(const partial_softmax & other, const float factor) {
        weighted = { weighted.x + factor * other.weighted.x, weighted.y + factor * other.weighted.y };
        total += factor * other.total;
    }

    // Merges part(0) to part(count - 1) in that order.
    template <int count, typename F>
    static __device__ __forceinline__ partial_softmax merge(const F part) {
        partial_softmax all;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            all.highest = fmaxf(all.highest, part(i).highest);
        }
#pragma unroll
        for (int i = 0; i < count; ++i) {
            all.add(part(i), expf(part(i).highest - all.highest));
        }
        return all;
    }
};

} // namespace ggml_ternary
