#pragma once

// One token's attention, together with the norms, RoPE and cache writes before it.
// The grid is splits of the cache, sets of four heads of Q, and heads of K and V.

#include "attention-block.cuh"

constexpr int TERNARY_ATTENTION_MAX_SPLITS     = 16;
constexpr int TERNARY_ATTENTION_CLUSTER_SPLITS = 8;
constexpr int TERNARY_MERGE_THREADS            = 512; // few CUDA blocks, so that most SMs have room for the next products

// With no more registers than this, a block fits on an SM beside a decode launch.
#if CUDART_VERSION >= 12040
#define TERNARY_ATTENTION_BOUNDS __maxnreg__(112)
#else
#define TERNARY_ATTENTION_BOUNDS __launch_bounds__(TERNARY_ATTENTION_THREADS, 2)
#endif // CUDART_VERSION >= 12040

#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
#define TERNARY_ATTENTION_CLUSTER __cluster_dims__(TERNARY_ATTENTION_CLUSTER_SPLITS, 1, 1)
#else
#define TERNARY_ATTENTION_CLUSTER
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

extern __shared__ uint4 ternary_attention_memory[];

// Leaves the parts of the splits to ternary_merge_splits.
template <int size>
static __global__ void TERNARY_ATTENTION_BOUNDS ternary_attend(const TERNARY_GRID_CONSTANT ternary_attention a) {
#ifdef AMPERE_MMA_AVAILABLE
    ggml_cuda_pdl_lc();

    const ternary_attention_block<size> block(a, *(ternary_attention_shared<size> *) ternary_attention_memory);

    block.run([&](const int pair, const ternary_partial & part) { a.parts[(block.first_pair() + pair) * gridDim.x + blockIdx.x] = part; });
#else
    GGML_UNUSED(a);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// The splits form a cluster, whose blocks the GPU starts together, and each merges a share of the pairs. Needs Hopper or later.
template <int size>
static __global__ void TERNARY_ATTENTION_BOUNDS TERNARY_ATTENTION_CLUSTER
ternary_attend_in_cluster(const TERNARY_GRID_CONSTANT ternary_attention a) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    constexpr uint32_t share = TERNARY_ATTENTION_HEADS * size / 2 / TERNARY_ATTENTION_CLUSTER_SPLITS;

    ggml_cuda_pdl_lc();

    // A block's shared memory exists only once it has started.
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    auto & shared = *(ternary_attention_shared<size> *) ternary_attention_memory;

    const ternary_attention_block<size> block(a, shared);

    block.run([&](const uint32_t pair, const ternary_partial & part) {
        *(ternary_partial *) __cluster_map_shared_rank(&shared.parts[blockIdx.x * share + pair % share], pair / share) = part;
    });
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    if (const int pair = blockIdx.x * share + threadIdx.x; threadIdx.x < share && pair < block.pairs()) {
        const auto of_split              = [&](const int split) { return shared.parts[split * share + threadIdx.x]; };
        a.dst[block.first_pair() + pair] = ternary_partial::merge<TERNARY_ATTENTION_CLUSTER_SPLITS>(of_split).result();
    }
#else
    GGML_UNUSED(a);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

// Half a warp takes a pair of values, and each of its lanes one split.
__launch_bounds__(TERNARY_MERGE_THREADS)
static __global__ void ternary_merge_splits(const ternary_partial * parts, const int splits, float2 * dst) {
    const int pair  = (blockIdx.x * TERNARY_MERGE_THREADS + threadIdx.x) / TERNARY_ATTENTION_MAX_SPLITS;
    const int split = threadIdx.x % TERNARY_ATTENTION_MAX_SPLITS;

    ggml_cuda_pdl_lc();
    ggml_cuda_pdl_sync();

    const ternary_partial part   = split < splits ? parts[pair * splits + split] : ternary_partial{};
    const float           factor = expf(part.highest - warp_reduce_max<TERNARY_ATTENTION_MAX_SPLITS>(part.highest));

    ternary_partial all;
    all.add(part, factor);
    all.weighted = warp_reduce_sum<TERNARY_ATTENTION_MAX_SPLITS>(all.weighted);
    all.total    = warp_reduce_sum<TERNARY_ATTENTION_MAX_SPLITS>(all.total);
    if (split == 0) {
        dst[pair] = all.result();
    }
}
