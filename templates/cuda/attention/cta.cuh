#pragma once

// The work of one CUDA block of the attention kernels.
//
// It takes up to four heads of Q that share their K and V, and one split of the cache. In each pass, every group of
// lanes takes one cell, and the splits take turns with the passes. The token's own K and V never come from the cache.

#include "softmax.cuh"
#include "heads.cuh"

namespace ggml_ternary {

constexpr int ATTENTION_THREADS = 256;
constexpr int ATTENTION_DEPTH   = 8; // passes whose copies are in flight

// K or V.
struct cache_desc {
    const half * data;
    int64_t      cell_stride;
    int64_t      first_cell; // of those that attention sees, as the write counts them
};

struct attention_desc {
    qkv_desc   qkv; // in this order
    cache_desc caches[2];
    const half *  mask;
    int           cells;
    int           passes; // of each split
    int           heads_per_kv;
    float         scale;
    float2 *      dst;

    partial_softmax * parts; // by head, pair of values and split, unless a cluster merges them
};

// The dynamic shared memory, which the masks of the split's cells follow.
template <int size>
struct attention_shared {
    static constexpr int groups = ATTENTION_THREADS / online_softmax<size>::lanes;

    union {
        uint4 ring[ATTENTION_DEPTH][2][ATTENTION_THREADS]; // each thread reads only what it has copied
        float results[groups][ATTENTION_HEADS][size];
    };

    float           queries[ATTENTION_HEADS][size];
    half            own[2][size];
    partial_softmax parts[ATTENTION_HEADS * size / 2]; // that a cluster sends this block
    float2          totals[groups][ATTENTION_HEADS];   // highest, total
    int             own_cells[2];
};

#ifdef AMPERE_MMA_AVAILABLE

template <int size>
class attention_cta {
    using shared_t = attention_shared<size>;

    static constexpr int groups = shared_t::groups;

    const attention_desc & a;
    shared_t &                shared;
    half * const              masks = (half *) (&shared + 1);

    const int lane       = threadIdx.x % online_softmax<size>::lanes;
    const int group      = threadIdx.x / online_softmax<size>::lanes;
    const int kv_head    = blockIdx.z;
    const int first_head = kv_head * a.heads_per_kv + blockIdx.y * ATTENTION_HEADS;
    const int heads      = min(ATTENTION_HEADS, int(a.heads_per_kv - blockIdx.y * ATTENTION_HEADS));

    const uint4 * firsts[2]; // the lane's part of its first cell of K and V
    uint32_t      pass_strides[2];

    static __device__ __forceinline__ bool is_visible(const half mask) { return __half2float(mask) != -INFINITY; }

    __device__ __forceinline__ int cell_of(const int pass, const int in_pass) const {
        return (pass * gridDim.x + blockIdx.x) * groups + in_pass;
    }

    __device__ __forceinline__ const uint4 * address(const int side, const int pass) const {
        return firsts[side] + uint64_t(pass_strides[side]) * uint32_t(pass);
    }

    __device__ __forceinline__ void copy(const int pass, const bool wanted) const {
#pragma unroll
        for (int side = 0; side < 2 && wanted; ++side) {
            cp_async_cg_16<0>(__cvta_generic_to_shared(&shared.ring[pass % ATTENTION_DEPTH][side][threadIdx.x]),
                              address(side, pass));
        }
        cp_async_commit();
    }

    // Returns a bit for each of the first passes whose cell seems visible. The mask may not be written yet, so it must not stay in L1.
    __device__ __forceinline__ uint32_t prefetch() const {
        uint32_t guessed = 0;
#pragma unroll
        for (int pass = 0; pass < ATTENTION_DEPTH; ++pass) {
            guessed |= (cell_of(pass, group) < a.cells && is_visible(__ldcg(a.mask + cell_of(pass, group)))) << pass;
        }
#pragma unroll 1
        for (int pass = 0; guessed >> pass; ++pass) {
            if (guessed >> pass & 1) {
                prefetch_l2(address(0, pass));
                prefetch_l2(address(1, pass));
            }
        }
        return guessed;
    }

    // Waits for the previous kernel. Four warps then transform the heads of Q, two those of K and V, and two fetch the masks.
    // Each instruction after the wait costs several cycles, since an SM has so few warps.
    __device__ __forceinline__ void prepare(const uint32_t guessed) const {
        const int warp = threadIdx.x / WARP_SIZE;
        const int side = warp - ATTENTION_HEADS;

        const heads_desc &    role = a.qkv.heads[side < 0 ? 0 : 1 + side % 2];
        const head_transform<size> head(role, 0, side < 0 ? first_head + min(warp, heads - 1) : kv_head);

        ggml_cuda_pdl_sync();
#pragma unroll
        for (int pass = 0; pass < ATTENTION_DEPTH && pass < a.passes; ++pass) {
            copy(pass, guessed >> pass & 1);
        }

        if (side < 0) {
            head.transform([&](const int i, const float value) { shared.queries[warp][i] = value * a.scale; });
        } else if (side < 2) {
            const int64_t cell = role.cells[0];

            head.transform([&](const int i, const float value) { shared.own[side][i] = value; });
            if (threadIdx.x % WARP_SIZE == 0) {
                shared.own_cells[side] = cell - a.caches[side].first_cell;
            }
            __syncwarp();
            if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x % WARP_SIZE < size / 8) {
                ((uint4 *) ((half *) role.dst + cell * role.dst_stride + kv_head * size))[lane] = ((const uint4 *) shared.own[side])[lane];
            }
        } else {
#pragma unroll 4
            for (int i = threadIdx.x % (2 * WARP_SIZE); i < a.passes * groups; i += 2 * WARP_SIZE) {
                const int cell = cell_of(i / groups, i % groups);
                masks[i]       = cell < a.cells ? a.mask[cell] : __float2half(-INFINITY);
            }
        }
        __syncthreads();
    }

    __device__ __forceinline__ void attend(online_softmax<size> & softmax, const uint32_t guessed) const {
#pragma unroll
        for (int i = 0; i < 2 * ATTENTION_HEADS; ++i) {
            ggml_cuda_memcpy_1<16>(softmax.queries[i / 2] + i % 2 * 4, shared.queries[i / 2] + 8 * lane + i % 2 * 4);
        }
        const int own_cells[2] = { shared.own_cells[0], shared.own_cells[1] };

        uint32_t missed = ~guessed % (1u << ATTENTION_DEPTH);
#pragma unroll 1
        for (int pass = 0; pass < a.passes; ++pass, missed >>= 1) {
            const half mask = masks[pass * groups + group];

            // Commits end with the last pass, so the last passes wait for them all.
            pass + ATTENTION_DEPTH <= a.passes ? cp_async_wait_group<ATTENTION_DEPTH - 1>()
                                                       : cp_async_wait_group<0>();
            if (__any_sync(0xFFFFFFFF, is_visible(mask))) {
                uint4 cell[2] = {};
#pragma unroll
                for (int side = 0; side < 2 && is_visible(mask); ++side) {
                    if (cell_of(pass, group) == own_cells[side]) {
                        cell[side] = ((const uint4 *) shared.own[side])[lane];
                    } else if (missed & 1) {
                        cell[side] = *address(side, pass);
                    } else {
                        cell[side] = shared.ring[pass % ATTENTION_DEPTH][side][threadIdx.x];
                    }
                }
                softmax.add(cell[0], cell[1], __half2float(mask));
            }

            if (const int next = pass + ATTENTION_DEPTH; next < a.passes) {
                copy(next, is_visible(masks[next * groups + group]));
            }
        }
    }

    template <typename F>
    __device__ __forceinline__ void finish(const online_softmax<size> & softmax, const F store) const {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < 2 * ATTENTION_HEADS; ++i) {
            ggml_cuda_memcpy_1<16>(shared.results[group][i / 2] + 8 * lane + i % 2 * 4, softmax.weighted[i / 2] + i % 2 * 4);
        }
        if (lane < ATTENTION_HEADS) {
            shared.totals[group][lane] = { softmax.highest, softmax.total };
        }
        __syncthreads();

#pragma unroll 1
        for (uint32_t pair = threadIdx.x; int(pair) < pairs(); pair += ATTENTION_THREADS) {
            store(pair, partial_softmax::merge<groups>([&](const int i) {
                      const float2 totals = shared.totals[i][pair / (size / 2)];
                      return partial_softmax{ ((const float2 *) shared.results[i])[pair], totals.x, totals.y };
                  }));
        }
    }

  public:
    __device__ __forceinline__ attention_cta(const attention_desc & a, shared_t & shared) : a(a), shared(shared) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            firsts[side] = (const uint4 *) (a.caches[side].data + cell_of(0, group) * a.caches[side].cell_stride + kv_head * size) + lane;
            pass_strides[side] = gridDim.x * groups * a.caches[side].cell_stride / 8;
        }
    }

    // Calls store(pair, its part) for each pair of values of the block's heads.
    template <typename F>
    __device__ __forceinline__ void run(const F store) const {
        const uint32_t guessed = prefetch();
        prepare(guessed);

        online_softmax<size> softmax;
        attend(softmax, guessed);
        finish(softmax, store);
    }

    __device__ __forceinline__ int first_pair() const { return first_head * size / 2; }

    __device__ __forceinline__ int pairs() const { return heads * size / 2; }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
