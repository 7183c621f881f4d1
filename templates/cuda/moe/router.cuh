#pragma once

// The router of a mixture of experts, for the few tokens of generation: two short launches between our products.
//
//   ternary_router   a CTA for each expert and token:   logit = dot(router's row, norm(x)). The CTAs also write norm(x) between them
//   ternary_top_k    a warp for each token:             softmax or sigmoid, the best experts, and their weights
//
// Shared memory holds only one partial sum for each warp of ternary_router.

#include "../product/transform.cuh"

namespace ggml_ternary::moe {

constexpr int ROUTER_THREADS = 128;
constexpr int ROUTER_VECTORS = 4; // float4 that a thread has in flight, of each of x, the router's row and the norm's weights

constexpr int MAX_EXPERTS  = 512;
constexpr int TOP_K_TOKENS = 4; // in a CTA

struct router_desc {
    const float4 * x;
    const float4 * rows;         // constant
    const float4 * norm_weights; // or null; constant
    float          norm_eps;
    int            row_vectors;
    float4 *       normalized; // with a norm
    float *        logits;
};

struct top_k_desc {
    const float * logits;
    const float * selection_bias; // or null; constant. It decides which experts are chosen, but not their weights
    int           experts;
    int           used;
    int           tokens;
    bool          is_softmax; // or a sigmoid
    bool          normalizes; // the weights, to a sum of one
    float         least_sum;  // by which they are divided
    float         scale;
    int32_t *     ids; // a row of `experts` for each token, of which the first `used` are written
    float *       weights;
};

__launch_bounds__(ROUTER_THREADS)
static __global__ void ternary_router(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT router_desc r) {
    constexpr int warps = ROUTER_THREADS / WARP_SIZE;

    __shared__ float2 warp_sums[warps];

    trigger();

    const float4 * x   = r.x + blockIdx.y * r.row_vectors;
    const float4 * row = r.rows + blockIdx.x * r.row_vectors;

    float2 sums = {}; // the dot product, and the sum of squares
    for (int begin = 0; begin < r.row_vectors; begin += ROUTER_VECTORS * ROUTER_THREADS) {
        const auto index = [&](const int i) { return begin + i * ROUTER_THREADS + int(threadIdx.x); };

        float4 factors[ROUTER_VECTORS] = {};
#pragma unroll
        for (int i = 0; i < ROUTER_VECTORS; ++i) {
            if (index(i) < r.row_vectors) {
                factors[i] = r.norm_weights ? row[index(i)] * r.norm_weights[index(i)] : row[index(i)];
            }
        }
        ggml_cuda_pdl_sync(); // in the loop, so that the first factors are ready when it returns

        float4 values[ROUTER_VECTORS];
#pragma unroll
        for (int i = 0; i < ROUTER_VECTORS; ++i) {
            values[i] = index(i) < r.row_vectors ? x[index(i)] : float4{};
        }
#pragma unroll
        for (int i = 0; i < ROUTER_VECTORS; ++i) {
            const float4 products = values[i] * factors[i];
            sums.x += products.x + products.y + products.z + products.w;
            sums.y += sum_of_squares(values[i]);
        }
    }
    warp_sums[threadIdx.x / WARP_SIZE] = warp_reduce_sum(sums);
    __syncthreads();

    sums = warp_reduce_sum<warps>(warp_sums[threadIdx.x % warps]);

    const float factor = r.norm_weights ? rsqrtf(sums.y / (4 * r.row_vectors) + r.norm_eps) : 1.0f;
    if (threadIdx.x == 0) {
        r.logits[blockIdx.y * gridDim.x + blockIdx.x] = sums.x * factor;
    }
    for (int i = blockIdx.x * ROUTER_THREADS + threadIdx.x; r.norm_weights && i < r.row_vectors; i += gridDim.x * ROUTER_THREADS) {
        r.normalized[blockIdx.y * r.row_vectors + i] = x[i] * factor * r.norm_weights[i];
    }
}

// An unsigned number that sorts as the float does. Zero is left for experts that are taken or absent.
static __device__ __forceinline__ uint32_t sort_key(const float value) {
    const uint32_t bits = __float_as_uint(value);
    return max(bits >> 31 ? ~bits : bits | 0x80000000u, 1u);
}

// A lane has `count` neighbouring experts. Of experts with equal scores the first wins.
template <int count>
__launch_bounds__(TOP_K_TOKENS * WARP_SIZE)
static __global__ void ternary_top_k(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT top_k_desc t) {
#ifdef AMPERE_MMA_AVAILABLE
    trigger();

    const int lane  = threadIdx.x % WARP_SIZE;
    const int first = lane * count;
    const int token = min(int(blockIdx.x * TOP_K_TOKENS + threadIdx.x / WARP_SIZE), t.tokens - 1);

    float biases[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
        biases[i] = t.selection_bias && first + i < t.experts ? t.selection_bias[first + i] : 0.0f;
    }
    ggml_cuda_pdl_sync();

    float scores[count];
    float highest = -INFINITY;
#pragma unroll
    for (int i = 0; i < count; ++i) {
        scores[i] = first + i < t.experts ? t.logits[token * t.experts + first + i] : -INFINITY;
        highest   = fmaxf(highest, scores[i]);
    }
    highest = warp_reduce_max(highest);

    float total = 0.0f;
#pragma unroll
    for (float & score : scores) {
        score = t.is_softmax ? expf(score - highest) : 1.0f / (1.0f + expf(-score));
        total += score;
    }
    const float factor = t.is_softmax ? 1.0f / warp_reduce_sum(total) : 1.0f;

    uint32_t keys[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
        scores[i] *= factor;
        keys[i] = first + i < t.experts ? sort_key(scores[i] + biases[i]) : 0;
    }

    // Lane i ends up with the i-th best expert.
    int   id     = 0;
    float weight = 0.0f;
#pragma unroll 1
    for (int rank = 0; rank < t.used; ++rank) {
        int      best       = 0;
        uint32_t best_key   = keys[0];
        float    best_score = scores[0];
#pragma unroll
        for (int i = 1; i < count; ++i) {
            if (keys[i] > best_key) {
                best       = i;
                best_key   = keys[i];
                best_score = scores[i];
            }
        }
        const int winner = __ffs(__ballot_sync(FULL_WARP, best_key == __reduce_max_sync(FULL_WARP, best_key))) - 1;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            keys[i] = lane == winner && i == best ? 0 : keys[i];
        }
        const int   winning_id    = __shfl_sync(FULL_WARP, first + best, winner);
        const float winning_score = __shfl_sync(FULL_WARP, best_score, winner);
        if (lane == rank) {
            id     = winning_id;
            weight = winning_score;
        }
    }
    if (t.normalizes) {
        weight /= fmaxf(warp_reduce_sum(weight), t.least_sum);
    }
    if (lane < t.used && token == int(blockIdx.x * TOP_K_TOKENS + threadIdx.x / WARP_SIZE)) {
        t.ids[token * t.experts + lane]  = id;
        t.weights[token * t.used + lane] = weight * t.scale;
    }
#else
    GGML_UNUSED_VARS(trigger, t);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::moe
