#pragma once

// Attention for generation (flash decoding), with the norms, RoPE and cache writes before it.
//
// Work split. grid.z is the slice, grid.y a head of K and V with up to 8 of its queries, and grid.x the split of the cells:
//
//   tile of 16 cells   0    1    2    3    4    5   ...  15   16  ...      with 2 splits of 8 warps
//   split              0    1    0    1    0    1        1    0
//   warp               0    0    1    1    2    2        7    0
//
// A warp is its own producer, and meets no barrier between the prologue and the epilogue. It skips a tile that the mask hides.
// With one split, the CTA writes the result. Several are merged within a cluster, or else by a second kernel.
//
// Shared memory:
//
//   | shared_heads | stage of warp 0 | ... | stage of the last warp | inbox, in a cluster |
//
//   a stage for F16 caches:        | tile of K   | tile of V |
//   with a quantized cache:        | tile in F16 | K as it is cached | V as it is cached |
//   either one, in the epilogue:   | warp_sums   |
//
// "Fresh" tokens: if the batch is very small, each CTA computes K and V of all its tokens, so that none waits for the CTA that
// writes them to the cache. For a larger batch, ternary_transform_heads has written them before.

#include "cta.cuh"

namespace ggml_ternary::attention {

#if CUDART_VERSION >= 12040
#define TERNARY_ATTENTION_BOUNDS(size) __maxnreg__(cta_shape<size>::max_registers)
#else
#define TERNARY_ATTENTION_BOUNDS(size) __launch_bounds__(cta_shape<size>::threads, 2)
#endif // CUDART_VERSION >= 12040

constexpr int MERGE_THREADS = 128;

extern __shared__ uint4 attention_memory[];

template <int size, bool quantized>
static __global__ void TERNARY_ATTENTION_BOUNDS(size)
    ternary_attend(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT attention_desc a, const TERNARY_GRID_CONSTANT launch_layout l) {
#ifdef AMPERE_MMA_AVAILABLE
    // While the previous kernel runs, the CTAs of ternary_merge_splits would crowd onto the few SMs that have room, and keep the
    // next product off them. So they start only after the wait.
    const bool merges = l.parts != nullptr;
    if (!merges) {
        trigger();
    }

    const attention_cta<size, quantized> cta(a, l, attention_memory);

    const auto after_wait = [&] {
        if (merges) {
            trigger();
        }
    };
    cta.run(after_wait, [&](const uint32_t pair, const partial_softmax & part) {
        cta.with_dst_index(pair, [&](const int index) {
            if (l.parts) {
                l.parts[index * gridDim.x + blockIdx.x] = part;
            } else {
                a.dst[index] = part.result();
            }
        });
    });
#else
    GGML_UNUSED_VARS(trigger, a, l);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

// The splits form a cluster, whose size is a power of two. Needs Hopper or later.
// CTA r merges spans r, r + splits, and so on. Its inbox has the part of split s for span r + i at place i + s.
template <int size, bool quantized>
static __global__ void TERNARY_ATTENTION_BOUNDS(size)
    ternary_attend_in_cluster(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT attention_desc a,
                              const TERNARY_GRID_CONSTANT launch_layout l) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    static_assert(MAX_QUERIES % MAX_CLUSTER_CTAS == 0, "an inbox for all spans also holds the last, partial round of them");

    const uint32_t splits = gridDim.x;
    const uint32_t rank   = blockIdx.x;
    const uint32_t lane   = threadIdx.x % WARP_SIZE;

    trigger();

    // A CTA's shared memory exists only once it has started.
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

    const attention_cta<size, quantized> cta(a, l, attention_memory);

    const auto after_wait = [] {};
    cta.run(after_wait, [&](const uint32_t pair, const partial_softmax & part) {
        const uint32_t span  = pair / WARP_SIZE;
        const uint32_t owner = span & (splits - 1);

        *(partial_softmax *) __cluster_map_shared_rank(cta.inbox() + (span - owner + rank) * WARP_SIZE + lane, owner) = part;
    });
    __cluster_barrier_arrive();
    __cluster_barrier_wait();

#pragma unroll 1
    for (uint32_t place = threadIdx.x / WARP_SIZE * splits; (place + rank) * WARP_SIZE < cta.pairs();
         place += cta_shape<size>::warps * splits) {
        const partial_softmax all = partial_softmax::merge<MAX_CLUSTER_CTAS>(
            [&](const uint32_t split) { return split < splits ? cta.inbox()[(place + split) * WARP_SIZE + lane] : partial_softmax{}; });
        cta.with_dst_index((place + rank) * WARP_SIZE + lane, [&](const int index) { a.dst[index] = all.result(); });
    }
#else
    GGML_UNUSED_VARS(trigger, a, l);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

// A pair of values has `lanes` neighbouring lanes, a power of two, and each of those takes SPLITS_PER_LANE of its splits.
__launch_bounds__(MERGE_THREADS)
static __global__ void ternary_merge_splits(const pdl_trigger trigger, const partial_softmax * parts, const int pairs, const int splits,
                                            const int lanes, float2 * dst) {
    const int thread = blockIdx.x * MERGE_THREADS + threadIdx.x;
    const int pair   = thread / lanes;
    const int first  = thread % lanes * SPLITS_PER_LANE;

    trigger();
    ggml_cuda_pdl_sync();

    partial_softmax all = partial_softmax::merge<SPLITS_PER_LANE>(
        [&](const int i) { return pair < pairs && first + i < splits ? parts[pair * splits + first + i] : partial_softmax{}; });
    for (int distance = 1; distance < lanes; distance *= 2) {
        const auto of_other = [&](const float value) { return __shfl_xor_sync(FULL_WARP, value, distance); };

        const partial_softmax other = { { of_other(all.weighted.x), of_other(all.weighted.y) },
                                        of_other(all.highest),
                                        of_other(all.total) };

        all = partial_softmax::merge<2>([&](const int i) { return i == 0 ? all : other; });
    }
    if (pair < pairs && first == 0) {
        dst[pair] = all.result();
    }
}

} // namespace ggml_ternary::attention
