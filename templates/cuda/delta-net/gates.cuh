#pragma once

// The first launch for several sequences or many tokens. It has two jobs that need nothing of each other:
//
//     first CTAs: the gates' products, split-K, in TF32         other CTAs: COPY_CTAS for each sequence
//     +-- GATE_SLICE columns of x --+                           copy its row of the convolution's cache,
//     | GATE_TOKENS tokens          |  in shared memory         and its state if that cannot be read in place
//     +-----------------------------+
//     a warp: the beta (mma rows 0-7) and alpha (rows 8-15) of 8 heads, with weights straight from global memory
//
// The parts of a sum go to [slice][head][token], and whoever needs the sum adds them in a fixed order.

#include "../ptx/copy.cuh"
#include "../ptx/mma-tf32.cuh"
#include "layer.cuh"

namespace ggml_ternary::delta_net {

constexpr int GATE_WARPS   = 8;
constexpr int GATE_THREADS = GATE_WARPS * WARP_SIZE;
constexpr int GATE_TOKENS  = 32;
constexpr int GATE_SLICE   = 256;
constexpr int GATE_STEP    = 16; // columns for two mmas: a float4 in each of four lanes
constexpr int WARP_HEADS   = 8;
constexpr int MMA_TOKENS   = 8;
constexpr int COPY_CTAS    = 16;

// The 16 bytes that eight neighbouring lanes read, from two rows, then lie in different banks.
constexpr int GATE_PITCH = GATE_SLICE + GATE_STEP;

static_assert(GATE_SLICE % GATE_STEP == 0 && GATE_TOKENS % MMA_TOKENS == 0, "a tile is whole mmas");

template <typename weight_t>
static __device__ __forceinline__ void multiply_gate_tile(const layer_desc & layer, const int first_token, const int slice) {
    __shared__ float4 x[GATE_TOKENS][GATE_PITCH / 4];

    const gate_products & products = layer.products;

    const int warp    = threadIdx.x / WARP_SIZE;
    const int group   = threadIdx.x % WARP_SIZE / 4; // the lane's head among the weights, and its token in x
    const int member  = threadIdx.x % 4;
    const int columns = min(GATE_SLICE, products.width - slice * GATE_SLICE);
    const int tokens  = min(GATE_TOKENS, layer.tokens * layer.sequences - first_token);

    // A thread holds 64 registers of weights at a time. The first ones are loaded before the PDL wait.
    constexpr int STEPS = 32 * sizeof(float) / sizeof(four_weights<weight_t>);

    four_weights<weight_t> beta[STEPS], alpha[STEPS];

    const auto load_weights = [&](const int head, const int first_step) {
        const int first = (min(head, layer.value_heads - 1) * products.width + slice * GATE_SLICE) / 4 + member;
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const int index = first + min((first_step + step) * GATE_STEP, columns - GATE_STEP) / 4;
            beta[step]      = ((const four_weights<weight_t> *) products.beta_weights)[index];
            alpha[step]     = ((const four_weights<weight_t> *) products.alpha_weights)[index];
        }
    };
    if (warp * WARP_HEADS < layer.value_heads) {
        load_weights(warp * WARP_HEADS + group, 0);
    }
    ggml_cuda_pdl_sync();

    // x is rounded once here, not by each warp. What lies beyond its edges is zero.
    constexpr int ROW_VECTORS = GATE_SLICE / 4;
    const int     vector      = threadIdx.x % ROW_VECTORS;
#pragma unroll
    for (int i = 0; i < GATE_TOKENS; i += GATE_THREADS / ROW_VECTORS) {
        const int     token = i + threadIdx.x / ROW_VECTORS;
        const float * row   = products.x + int64_t(first_token + token) * products.width + slice * GATE_SLICE;
        x[token][vector]    = round_to_tf32(token < tokens && 4 * vector < columns ? ((const float4 *) row)[vector] : float4{});
    }
    __syncthreads();

#pragma unroll 1
    for (int first_head = warp * WARP_HEADS; first_head < layer.value_heads; first_head += GATE_WARPS * WARP_HEADS) {
        float sums[GATE_TOKENS / MMA_TOKENS][4] = {};
#pragma unroll 1
        for (int first_step = 0; first_step < GATE_SLICE / GATE_STEP; first_step += STEPS) {
            if (first_head != warp * WARP_HEADS || first_step != 0) {
                load_weights(first_head + group, first_step);
            }
#pragma unroll
            for (int step = 0; step < STEPS; ++step) {
                float4 top = beta[step].to_floats(), bottom = alpha[step].to_floats();
                if constexpr (std::is_same_v<weight_t, float>) { // TF32 holds the 16-bit types exactly
                    top    = round_to_tf32(top);
                    bottom = round_to_tf32(bottom);
                }
#pragma unroll
                for (int tile = 0; tile < GATE_TOKENS / MMA_TOKENS; ++tile) {
                    const float4 b = x[tile * MMA_TOKENS + group][(first_step + step) * GATE_STEP / 4 + member];
                    mma_tf32(sums[tile], { top.x, top.y }, { bottom.x, bottom.y }, { b.x, b.y });
                    mma_tf32(sums[tile], { top.z, top.w }, { bottom.z, bottom.w }, { b.z, b.w });
                }
            }
        }

        if (const int head = first_head + group; head < layer.value_heads) {
            const gate_sums & to    = layer.sums;
            const int64_t     first = int64_t(slice) * to.slice_stride + int64_t(head) * to.head_stride + first_token + 2 * member;
#pragma unroll
            for (int tile = 0; tile < GATE_TOKENS / MMA_TOKENS; ++tile) {
                *(float2 *) const_cast<float *>(to.beta + first + tile * MMA_TOKENS)  = { sums[tile][0], sums[tile][1] };
                *(float2 *) const_cast<float *>(to.alpha + first + tile * MMA_TOKENS) = { sums[tile][2], sums[tile][3] };
            }
        }
    }
}

static __device__ __forceinline__ void copy_row(const state_cache & cache, const int row, float * copies, const int sequence,
                                                const int part) {
    const float4 * from    = (const float4 *) cache.row(row);
    float4 *       to      = (float4 *) (copies + int64_t(sequence) * cache.row_size);
    const int      end     = cache.row_size / 4;
    const bool     is_zero = row == cache.zero_row;

    // Both loads are in flight before the first store, which the compiler must assume to overlap them.
    constexpr int STRIDE = COPY_CTAS * GATE_THREADS;
#pragma unroll 1
    for (int i = part * GATE_THREADS + threadIdx.x; i < end; i += 2 * STRIDE) {
        const int    other = i + STRIDE < end ? i + STRIDE : i;
        const float4 a = is_zero ? float4{} : from[i], b = is_zero ? float4{} : from[other];
        to[i]     = a;
        to[other] = b;
    }
}

template <typename weight_t>
__launch_bounds__(GATE_THREADS, 2)
static __global__ void ternary_delta_gates(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT layer_desc layer,
                                           const int product_ctas) {
#ifdef AMPERE_MMA_AVAILABLE
    trigger();
    if (int(blockIdx.x) < product_ctas) {
        multiply_gate_tile<weight_t>(layer, blockIdx.x / layer.sums.slices * GATE_TOKENS, blockIdx.x % layer.sums.slices);
        return;
    }
    const int sequence  = (blockIdx.x - product_ctas) / COPY_CTAS;
    const int part      = (blockIdx.x - product_ctas) % COPY_CTAS;
    const int conv_row  = layer.conv_cache.source_rows[sequence];
    const int delta_row = layer.delta_cache.source_rows[sequence];
    ggml_cuda_pdl_sync();

    copy_row(layer.conv_cache, conv_row, layer.conv_copies, sequence, part);
    if (layer.delta_cache.needs_copy(delta_row, sequence, layer.sequences)) {
        copy_row(layer.delta_cache, delta_row, layer.delta_copies, sequence, part);
    }
#else
    GGML_UNUSED_VARS(trigger, layer, product_ctas);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::delta_net
