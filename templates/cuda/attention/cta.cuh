#pragma once

// The work of one CTA of the attention kernels: the prologue computes the heads, each warp then attends to its own tiles, and
// the epilogue merges the warps' sums.

#include "quantize.cuh"
#include "softmax.cuh"
#include "tiles.cuh"

namespace ggml_ternary::attention {

template <int size, bool quantized>
class attention_cta {
    using shape = cta_shape<size>;

    static constexpr int query_pairs = size / 2;

    const attention_desc & a;
    const launch_layout &  l;
    shared_heads<size> &   shared;

    const int lane        = threadIdx.x % WARP_SIZE;
    const int warp        = warp_uniform(int(threadIdx.x / WARP_SIZE));
    const int slice       = blockIdx.z;
    const int kv_head     = blockIdx.y / l.query_groups;
    const int first_query = blockIdx.y % l.query_groups * l.cta_queries;
    const int queries     = min(l.cta_queries, a.queries() - first_query);

    // The splits take turns with the tiles, so that each gets its share of a short stretch of visible cells.
    const int first_cell = (warp * gridDim.x + blockIdx.x) * TILE_CELLS;
    const int cell_step  = shape::warps * gridDim.x * TILE_CELLS;

    const mask_reader masks{ a, slice, first_query, queries };

    const cache_reader<size, quantized> cache{ a, l, stage_of(warp), kv_head };

    __device__ __forceinline__ char * stage_of(const int owner) const { return (char *) (&shared + 1) + owner * l.stage_bytes; }

    // One of shared.heads.
    struct head_id {
        int role; // its index in a.heads
        int token;
        int index;
    };

    __device__ __forceinline__ head_id identify(const int slot) const {
        if (slot < queries) {
            const int query = first_query + slot;
            return { 0, slice * a.slice_tokens + query / a.heads_per_kv, kv_head * a.heads_per_kv + query % a.heads_per_kv };
        }
        return { 1 + (slot - queries) % 2, (slot - queries) / 2, kv_head };
    }

    // Puts a loaded head into its slot. Of all the CTAs that compute a head of K or V, one writes it to the cache.
    __device__ __forceinline__ void store_head(const int slot, const head_id & id, const norm_rope<size> & head, const int64_t row) const {
        half * values = (half *) shared.heads[slot];

        const bool writes = slot >= queries && blockIdx.x == 0 && first_query == 0 && slice == 0;
        char *     dst    = writes ? a.heads[id.role].dst_of(row, kv_head) : nullptr;

        if constexpr (quantized) {
            rotate_and_quantize(head, a.heads[id.role], (float2 *) stage_of(warp), dst,
                                [&](const int pair, const float2 both) { ((half2 *) values)[pair] = __float22half2_rn(both); });
        } else {
            head.apply([&](const int i, const float value) { values[i] = value; });
#pragma unroll 1
            for (int i = a.q().size + lane; i < size; i += WARP_SIZE) {
                values[i] = 0.0f;
            }
        }

        if (slot < queries) {
            shared.first_dst_pairs[slot] = (id.token * a.q().count + id.index) * (a.q().size / 2);
            return;
        }
        shared.fresh_rows[id.token][id.role - 1] = row;
        __syncwarp();
        if (writes && !(quantized && a.heads[id.role].is_quantized()) && lane * CP_ASYNC_BYTES < a.heads[id.role].dst_head_bytes) {
            ((uint4 *) dst)[lane] = ((const uint4 *) values)[lane];
        }
    }

    // Waits for the previous kernel, and fills shared.heads. It leaves the copies of the first tile and the loads of the second
    // in flight. A short cache's time is mostly latency, so all loads start together, those of K and V on a guess.
    template <typename F>
    __device__ __forceinline__ void prologue(tile & first, tile_entries & second, const F after_wait) const {
        const int slots = queries + 2 * l.fresh_tokens;

        const tile_entries guessed = masks.load<true>(first_cell);

        head_id         id = identify(min(warp, slots - 1));
        norm_rope<size> head(a.heads[id.role], id.token, id.index);

        const auto load_head = [&] {
            head.load();
            return id.role > 0 ? a.heads[id.role].cells[id.token] : 0;
        };

        const tile guess = masks.resolve(guessed);
        cache.prefetch(guess);

        ggml_cuda_pdl_sync();
        after_wait();
        int64_t row = load_head();

        const tile_entries entries = masks.load<false>(first_cell);
        second                     = masks.load<false>(first_cell + cell_step);
        cache.copy(0, guess);
        cache.copy(1, guess);

#pragma unroll 1
        for (int slot = warp; slot < slots;) {
            store_head(slot, id, head, row);
            slot += shape::warps;
            if (slot < slots) {
                id   = identify(slot);
                head = norm_rope<size>(a.heads[id.role], id.token, id.index);
                row  = load_head();
            }
        }

        first = masks.resolve(entries);
        if (__any_sync(FULL_WARP, first.row != guess.row) || first.is_empty != guess.is_empty) {
            cp_async_wait_group<0>();
            cache.copy(0, first);
            cache.copy(1, first);
        }
        __syncthreads();
    }

    // Waits for K or V of the tile, and returns it in F16. Another CTA may be writing the fresh tokens' rows right now,
    // so this one's own results replace what was copied from there.
    __device__ __forceinline__ const char * receive(const int side, const tile & cells) const {
        cp_async_wait_group<1>();
        __syncwarp();

        char * rows = cache.unpack(side, cells);
#pragma unroll 1
        for (int token = 0; token < l.fresh_tokens; ++token) {
            const uint4 * fresh = (const uint4 *) shared.heads[queries + 2 * token + side];
#pragma unroll 1
            for (uint32_t hits = __ballot_sync(FULL_WARP, lane < TILE_CELLS && cells.row == shared.fresh_rows[token][side]); hits;
                 hits &= hits - 1) {
                if (lane * CP_ASYNC_BYTES < size * int(sizeof(half))) {
                    ((uint4 *) (rows + (__ffs(hits) - 1) * shape::pitch))[lane] = fresh[lane];
                }
            }
        }
        __syncwarp();
        return rows;
    }

    // The next K is copied while V is used, and the next V while K is. So two groups of copies are always pending.
    __device__ __forceinline__ void attend(tile current, tile_entries upcoming) const {
        online_softmax<size> softmax(shared.heads[0], queries);
#pragma unroll 1
        for (int cell = first_cell; cell < a.cells; cell += cell_step) {
            if (!current.is_empty) {
                softmax.score(receive(0, current), current.masks, a.scale);
            }
            const tile next = masks.resolve(upcoming);
            __syncwarp();
            cache.copy(0, next);
            upcoming = masks.load<false>(cell + 2 * cell_step);

            if (!current.is_empty) {
                softmax.add(receive(1, current));
            }
            __syncwarp();
            cache.copy(1, next);
            current = next;
        }
        softmax.store(*(warp_sums<size> *) stage_of(warp));
        __syncthreads();
    }

  public:
    __device__ __forceinline__ attention_cta(const attention_desc & a, const launch_layout & l, void * memory)
        : a(a), l(l), shared(*(shared_heads<size> *) memory) {}

    // Calls store(pair, its sums over this CTA's cells) for each pair of values of each query. A warp has one span at a time.
    // Calls after_wait() right after the PDL wait.
    template <typename F, typename G>
    __device__ __forceinline__ void run(const F after_wait, const G store) const {
        tile         first;
        tile_entries second;
        prologue(first, second, after_wait);
        attend(first, second);

#pragma unroll 1
        for (uint32_t pair = threadIdx.x; pair < pairs(); pair += shape::threads) {
            partial_softmax part = partial_softmax::merge<shape::warps>([&](const int owner) {
                const auto & sums    = *(const warp_sums<size> *) stage_of(owner);
                const float2 weights = sums.weights[pair / query_pairs];
                return partial_softmax{ ((const float2 *) sums.weighted[pair / query_pairs])[pair % query_pairs], weights.x, weights.y };
            });
            // The transform is linear, so it need not wait until the splits are merged.
            if (quantized && a.unrotates) {
                part.weighted = hadamard_span(part.weighted, rsqrtf(SPAN));
            }
            store(pair, part);
        }
    }

    __device__ __forceinline__ uint32_t pairs() const { return queries * query_pairs; }

    // Calls visit with the pair's index in dst, unless the pair only fills up a short head.
    template <typename F>
    __device__ __forceinline__ void with_dst_index(const uint32_t pair, const F visit) const {
        if (const int in_head = pair % query_pairs; 2 * in_head < a.q().size) {
            visit(shared.first_dst_pairs[pair / query_pairs] + in_head);
        }
    }

    // Where the other CTAs of a cluster send their parts.
    __device__ __forceinline__ partial_softmax * inbox() const { return (partial_softmax *) stage_of(shape::warps); }
};

} // namespace ggml_ternary::attention
