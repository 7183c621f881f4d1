#pragma once

// One token's attention, together with the norms, RoPE and cache writes before it.
// The grid is splits of the cache, sets of four heads of Q, and heads of K and V.

#include "cta.cuh"

namespace ggml_ternary {

constexpr int ATTENTION_MAX_SPLITS     = 16;
constexpr int ATTENTION_CLUSTER_SPLITS = 8;
constexpr int MERGE_THREADS            = 512; // few CUDA blocks, so that most SMs have room for the next products

// With no more registers than this, a block fits on an SM beside a decode launch.
#if CUDART_VERSION >= 12040
#define TERNARY_ATTENTION_BOUNDS __maxnreg__(112)
#else
#define TERNARY_ATTENTION_BOUNDS __launch_bounds__(ATTENTION_THREADS, 2)
#endif // CUDART_VERSION >= 12040

#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
#define TERNARY_ATTENTION_CLUSTER __cluster_dims__(ATTENTION_CLUSTER_SPLITS, 1, 1)
#else
#define TERNARY_ATTENTION_CLUSTER
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

extern __shared__ uint4 attention_memory[];

// Leaves the parts of the splits to ternary_merge_splits.
template <int size>
static __global__ void TERNARY_ATTENTION_BOUNDS ternary_attend(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT attention_desc a) {
#ifdef AMPERE_MMA_AVAILABLE
    trigger();

    const attention_cta<size> block(a, *(attention_shared<size> *) attention_memory);

    block.run([&](const int pair, const partial_softmax & part) { a.parts[(block.first_pair() + pair) * gridDim.x + blockIdx.x] = part; });
#else
    GGML_UNUSED_VARS(trigger, a);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// The splits form a cluster, whose blocks the GPU starts together, and each merges a share of the pairs. Needs Hopper or later.
template <int size>
static __global__ void TERNARY_ATTENTION_BOUNDS TERNARY_ATTENTION_CLUSTER
ternary_attend_in_cluster(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT attention_desc a) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    constexpr uint32_t share = ATTENTION_HEADS * size / 2 / ATTENTION_CLUSTER_SPLITS;

    trigger();

    // A block's shared memory exists only once it has started.
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    auto & shared = *(attention_shared<size> *) attention_memory;

    const attention_cta<size> block(a, shared);

    block.run([&](const uint32_t pair, const partial_softmax & part) {
        *(partial_softmax *) __cluster_map_shared_rank(&shared.parts[blockIdx.x * share + pair % share], pair / share) = part;
    });
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    if (const int pair = blockIdx.x * share + threadIdx.x; threadIdx.x < share && pair < block.pairs()) {
        const auto of_split              = [&](const int split) { return shared.parts[split * share + threadIdx.x]; };
        a.dst[block.first_pair() + pair] = partial_softmax::merge<ATTENTION_CLUSTER_SPLITS>(of_split).result();
    }
#else
    GGML_UNUSED_VARS(trigger, a);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

// Half a warp takes a pair of values, and each of its lanes one split.
__launch_bounds__(MERGE_THREADS)
static __global__ void ternary_merge_splits(const pdl_trigger trigger, const partial_softmax * parts, const int splits, float2 * dst) {
    const int pair  = (blockIdx.x * MERGE_THREADS + threadIdx.x) / ATTENTION_MAX_SPLITS;
    const int split = threadIdx.x % ATTENTION_MAX_SPLITS;

    trigger();
    ggml_cuda_pdl_sync();

    const partial_softmax part   = split < splits ? parts[pair * splits + split] : partial_softmax{};
    const float           factor = expf(part.highest - warp_reduce_max<ATTENTION_MAX_SPLITS>(part.highest));

    partial_softmax all;
    all.add(part, factor);
    all.weighted = warp_reduce_sum<ATTENTION_MAX_SPLITS>(all.weighted);
    all.total    = warp_reduce_sum<ATTENTION_MAX_SPLITS>(all.total);
    if (split == 0) {
        dst[pair] = all.result();
    }
}

} // namespace ggml_ternary
