#pragma once

// How the state warps of ternary_delta_step get beta and the decay: from x and the weights, or from an earlier launch.

#include "../ptx/barrier.cuh"
#include "../ptx/copy.cuh"
#include "step-layout.cuh"

namespace ggml_ternary::delta_net {

// Copies the head's two rows of weights to shared memory.
template <typename weight_t>
static __device__ __forceinline__ void stage_gate_weights(const gate_products & products, const int head, void * weights) {
    const int      row_bytes = products.width * sizeof(weight_t);
    const uint32_t to        = ggml_cuda_cvta_generic_to_shared(weights);
#pragma unroll 1
    for (int i = threadIdx.x * CP_ASYNC_BYTES; i < row_bytes; i += STATE_THREADS * CP_ASYNC_BYTES) {
        cp_async_cg_16<0>(to + i, products.beta_weights + head * row_bytes + i);
        cp_async_cg_16<0>(to + row_bytes + i, products.alpha_weights + head * row_bytes + i);
    }
    cp_async_commit();
    cp_async_wait_group<0>();
    barrier_sync(WEIGHTS_BARRIER, STATE_THREADS);
}

// Multiplies each token's x by the staged weights. The gates have the longer way to go, so `load_state` runs after their first loads.
template <typename weight_t, typename F>
static __device__ __forceinline__ void multiply_gates(const gate_products & products, const int count, step_token * tokens,
                                                      const F load_state) {
    const auto * weights = (const four_weights<weight_t> *) (tokens + count);
    const int    vectors = products.width / 4;

    float4     x[X_VECTORS];
    const auto load_x = [&](const int t, const int first) {
#pragma unroll
        for (int i = 0; i < X_VECTORS; ++i) {
            const int index = first + i * STATE_THREADS + threadIdx.x;
            x[i]            = index < vectors ? ((const float4 *) products.x)[t * vectors + index] : float4{};
        }
    };
    load_x(0, 0);
    load_state();

    float2 sums = {};
#pragma unroll 1
    for (int t = 0, first = 0; t < count;) {
#pragma unroll
        for (int i = 0; i < X_VECTORS; ++i) {
            // Beyond its end x is zero, so any weight will do there. A branch would keep the loads apart.
            const int                    index = min(first + i * STATE_THREADS + int(threadIdx.x), vectors - 1);
            const four_weights<weight_t> beta = weights[index], alpha = weights[vectors + index];
            sums = { dot(x[i], beta.to_floats(), sums.x), dot(x[i], alpha.to_floats(), sums.y) };
        }
        first += X_VECTORS * STATE_THREADS;
        const bool ends_token = first >= vectors;
        if (ends_token) {
            first = 0;
            ++t;
        }
        if (t < count) {
            load_x(t, first);
        }
        if (ends_token) {
            sums = warp_reduce_sum(sums);
            if (threadIdx.x % WARP_SIZE == 0) {
                tokens[t - 1].gates[threadIdx.x / WARP_SIZE] = sums;
            }
            sums = {};
        }
    }
}

// Adds up what an earlier launch has multiplied. A warp takes a token.
static __device__ __forceinline__ void add_gates(const layer_desc & layer, const step_range & range, const gate_activation & activation,
                                                 step_token * tokens) {
    const step_place at;
#pragma unroll 1
    for (int t = at.warp; t < range.count; t += STATE_WARPS) {
        float2 sums = {};
#pragma unroll 1
        for (int slice = at.lane; slice < layer.sums.slices; slice += WARP_SIZE) {
            const float2 part = layer.sums.part(slice, at.head, at.sequence * layer.tokens + range.first + t);
            sums              = { sums.x + part.x, sums.y + part.y };
        }
        sums = warp_reduce_sum(sums);
        if (at.lane == 0) {
            tokens[t].gates[0] = { activation.beta(sums), expf(activation.log_decay(sums)) };
        }
    }
}

} // namespace ggml_ternary::delta_net
