// One token's norms, RoPE and cache writes, and the FLASH_ATTN_EXT after them.

#include "../attention/heads-pattern.cuh"
#include "../attention/kernel.cuh"
#include "../fusion/fusion.cuh"
#include "../tiles.cuh"

namespace ggml_ternary {

// Whether attention sees the cache that `write` writes, in such a way that the kernel can tell which cell is the token's own.
static bool describe_cache(cache_desc & cache, const ggml_tensor * seen, const ggml_tensor * write,
                                   const heads_desc & heads) {
    const int64_t offset = (const char *) seen->data - (const char *) write->data;

    cache.data        = (const half *) seen->data;
    cache.cell_stride = heads.dst_stride;
    cache.first_cell  = offset / int64_t(write->nb[1]);

    return seen->type == GGML_TYPE_F16 && seen->ne[0] == heads.size && seen->ne[2] == heads.count && seen->ne[3] == 1 &&
           seen->nb[1] == write->nb[1] && seen->nb[2] == heads.size * sizeof(half) && offset % int64_t(write->nb[1]) == 0 &&
           (uintptr_t(seen->data) | seen->nb[1]) % sizeof(uint4) == 0 && seen->nb[1] < 1 << 24 && write->ne[1] <= INT_MAX;
}

// The parameters are the scale and the precision, so there are no sinks, ALiBi or soft cap.
constexpr understood PLAIN_ATTENTION = { 4, params(0, 3) };

static bool has_one_mask(const ggml_tensor * node) {
    const ggml_tensor * mask = node->src[3];
    return mask && mask->type == GGML_TYPE_F16 && mask->nb[0] == sizeof(half) && ggml_is_matrix(mask);
}

static bool describe(attention_desc & a, const heads_pattern & match, const ggml_tensor * node) {
    const qkv_desc   qkv  = match.describe();

    for (int role = 0; role < QKV; ++role) {
        const ggml_tensor * seen = node->src[role];
        const auto   feeds       = [&](const heads_pattern::chain & c) { return storage_of(c.result) == storage_of(seen); };
        const auto * chain       = std::find_if(match.chains, match.chains + match.count, feeds);
        if (chain == match.chains + match.count || (chain->result->op == GGML_OP_SET_ROWS) != (role > 0) || chain->input->ne[2] != 1) {
            return false;
        }

        const heads_desc & heads = a.qkv.heads[role] = qkv.heads[chain - match.chains];

        const bool is_query = seen->ne[0] == heads.size && seen->ne[2] == heads.count && seen->nb[2] == chain->result->nb[1] &&
                              ggml_nelements(seen) == ggml_nelements(chain->result);
        if (role == 0 ? !is_query : !describe_cache(a.caches[role - 1], seen, chain->result, heads)) {
            return false;
        }
    }

    const auto & [q, k, v] = a.qkv.heads;
    if (k.size != q.size || v.size != q.size || v.count != k.count || q.count % k.count != 0 || k.dst == v.dst) {
        return false;
    }
    a.mask         = (const half *) node->src[3]->data;
    a.cells        = node->src[1]->ne[1];
    a.heads_per_kv = q.count / k.count;
    a.scale        = ggml_get_op_params_f32(node, 0);
    a.dst          = (float2 *) node->data;
    return uintptr_t(node->data) % sizeof(float2) == 0;
}

template <int size>
static bool launch_attention(launch_queue & queue, attention_desc & a) {
    using shared = attention_shared<size>;

    if (a.qkv.heads[0].size != size) {
        return false;
    }

    const auto & device = queue.device();

    dim3 grid(1, ceil_div(a.heads_per_kv, ATTENTION_HEADS), a.qkv.heads[1].count);

    // A cluster saves the second launch, and with it about as much as eight passes take.
    const int  passes    = ceil_div(a.cells, shared::groups);
    const int  splits    = std::clamp<int>(device.nsm / (grid.y * grid.z), 1, std::min(passes, ATTENTION_MAX_SPLITS));
    const bool clustered = loaded_arch() >= GGML_CUDA_CC_HOPPER && splits >= ATTENTION_CLUSTER_SPLITS &&
                           passes / ATTENTION_CLUSTER_SPLITS <= passes / splits + 8;

    grid.x   = clustered ? ATTENTION_CLUSTER_SPLITS : splits;
    a.passes = ceil_div(passes, grid.x);

    const size_t shared_bytes = sizeof(shared) + size_t(a.passes) * shared::groups * sizeof(half);
    if (shared_bytes > device.smpbo) {
        return false;
    }

    allow_max_shared_memory<ternary_attend<size>>(queue.ctx.device);
    allow_max_shared_memory<ternary_attend_in_cluster<size>>(queue.ctx.device);
    allow_max_shared_memory<ternary_merge_splits>(queue.ctx.device);

    if (clustered) {
        queue.launch(ternary_attend_in_cluster<size>, grid, ATTENTION_THREADS, shared_bytes, a);
        return true;
    }

    const int pairs = a.qkv.heads[0].count * size / 2;

    a.parts = queue.scratch<partial_softmax>(splits * pairs);
    queue.launch(ternary_attend<size>, grid, ATTENTION_THREADS, shared_bytes, a);
    queue.launch(ternary_merge_splits, pairs * ATTENTION_MAX_SPLITS / MERGE_THREADS, MERGE_THREADS, 0, a.parts, splits, a.dst);
    return true;
}

struct attention : fusion {
    heads_pattern       pattern;
    const ggml_tensor * node = nullptr;

    static bool is_anchor(const ggml_tensor * node) { return heads_pattern::is_anchor(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        if (!pattern.match(nodes, anchor) || pattern.count != QKV) {
            return false;
        }
        node = nodes.next(pattern.last);
        if (!node || node->op != GGML_OP_FLASH_ATTN_EXT || node->type != GGML_TYPE_F32 || !nodes.claim(node, PLAIN_ATTENTION)) {
            return false;
        }
        nodes.mark_output(node);
        for (const heads_pattern::chain & chain : pattern.chains) {
            if (chain.result->op == GGML_OP_SET_ROWS) {
                nodes.mark_output(chain.result);
            }
        }
        return true;
    }

    bool launch(launch_queue & queue) const override {
        attention_desc a;
        return has_one_mask(node) && describe(a, pattern, node) && a.cells <= get_decode_tiles(loaded_arch()).max_attention_cells &&
               (launch_attention<64>(queue, a) || launch_attention<128>(queue, a) || launch_attention<256>(queue, a));
    }
};

extern const fusion_kind attention_fusion = kind_of<attention>();

} // namespace ggml_ternary
