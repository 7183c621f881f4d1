#include "attention.cuh"
#include "fusion.cuh"
#include "graph.cuh"
#include "tiles.cuh"

#include <mutex>

// Whether attention sees the cache that `write` writes, in such a way that the kernel can tell which cell is the token's own.
static bool ternary_describe_cache(ternary_cache & cache, const ggml_tensor * seen, const ggml_tensor * write,
                                   const ternary_heads & heads) {
    const int64_t offset = (const char *) seen->data - (const char *) write->data;

    cache.data        = (const half *) seen->data;
    cache.cell_stride = heads.dst_stride;
    cache.first_cell  = offset / int64_t(write->nb[1]);

    return seen->type == GGML_TYPE_F16 && seen->ne[0] == heads.size && seen->ne[2] == heads.count && seen->ne[3] == 1 &&
           seen->nb[1] == write->nb[1] && seen->nb[2] == heads.size * sizeof(half) && offset % int64_t(write->nb[1]) == 0 &&
           (uintptr_t(seen->data) | seen->nb[1]) % sizeof(uint4) == 0 && seen->nb[1] < 1 << 24 && write->ne[1] <= INT_MAX;
}

// No sinks, rows, ALiBi or soft cap, and one mask for all heads.
static bool ternary_is_plain_attention(const ggml_tensor * node) {
    const ggml_tensor * mask = node->src[3];
    return node->op == GGML_OP_FLASH_ATTN_EXT && node->flags & GGML_TENSOR_FLAG_COMPUTE && node->type == GGML_TYPE_F32 &&
           std::none_of(node->src + 4, node->src + GGML_MAX_SRC, [](const ggml_tensor * src) { return src; }) &&
           ggml_get_op_params_f32(node, 1) == 0.0f && ggml_get_op_params_f32(node, 2) == 0.0f && mask && mask->type == GGML_TYPE_F16 &&
           mask->nb[0] == sizeof(half) && ggml_is_matrix(mask);
}

static bool ternary_describe(ternary_attention & a, const ggml_cgraph * graph, const ternary_heads_match & match, const int index) {
    const ggml_tensor * node = graph->nodes[index];
    const ternary_qkv   qkv  = match.describe();

    for (int role = 0; role < TERNARY_MAX_MATRICES; ++role) {
        const ggml_tensor * seen = node->src[role];
        const auto   feeds       = [&](const ternary_heads_match::chain & c) { return ternary_storage(c.result) == ternary_storage(seen); };
        const auto * chain       = std::find_if(match.chains, match.chains + match.count, feeds);
        if (chain == match.chains + match.count || (chain->result->op == GGML_OP_SET_ROWS) != (role > 0) || chain->input->ne[2] != 1) {
            return false;
        }

        const ternary_heads & heads = a.qkv.heads[role] = qkv.heads[chain - match.chains];

        const bool is_query = seen->ne[0] == heads.size && seen->ne[2] == heads.count && seen->nb[2] == chain->result->nb[1] &&
                              ggml_nelements(seen) == ggml_nelements(chain->result) &&
                              ternary_only_feeds(graph, chain->result, seen, index);
        if (role == 0 ? !is_query : !ternary_describe_cache(a.caches[role - 1], seen, chain->result, heads)) {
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
    return uintptr_t(node->data) % sizeof(float2) == 0 && !match.spoils(node) && !ternary_overlap(node, node->src[3]);
}

template <int size>
static bool ternary_launch_attention(ggml_backend_cuda_context & ctx, ternary_attention & a) {
    using shared = ternary_attention_shared<size>;
    using launch = ggml_cuda_kernel_launch_params;

    if (a.qkv.heads[0].size != size) {
        return false;
    }

    const auto & device = ggml_cuda_info().devices[ctx.device];

    dim3 grid(1, ternary_ceil_div(a.heads_per_kv, TERNARY_ATTENTION_HEADS), a.qkv.heads[1].count);

    // A cluster saves the second launch, and with it about as much as eight passes take.
    const int  passes    = ternary_ceil_div(a.cells, shared::groups);
    const int  splits    = std::clamp<int>(device.nsm / (grid.y * grid.z), 1, std::min(passes, TERNARY_ATTENTION_MAX_SPLITS));
    const bool clustered = ternary_loaded_arch() >= GGML_CUDA_CC_HOPPER && splits >= TERNARY_ATTENTION_CLUSTER_SPLITS &&
                           passes / TERNARY_ATTENTION_CLUSTER_SPLITS <= passes / splits + 8;

    grid.x   = clustered ? TERNARY_ATTENTION_CLUSTER_SPLITS : splits;
    a.passes = ternary_ceil_div(passes, grid.x);

    const size_t shared_bytes = sizeof(shared) + size_t(a.passes) * shared::groups * sizeof(half);
    if (shared_bytes > device.smpbo) {
        return false;
    }

    static std::once_flag configured[GGML_CUDA_MAX_DEVICES];
    std::call_once(configured[ctx.device], [&] {
        ternary_take_shared_memory(ternary_attend<size>, ctx.device);
        ternary_take_shared_memory(ternary_attend_in_cluster<size>, ctx.device);
        ternary_take_shared_memory(ternary_merge_splits, ctx.device);
    });

    const launch attend(grid, TERNARY_ATTENTION_THREADS, shared_bytes, ctx.stream());
    if (clustered) {
        ggml_cuda_kernel_launch(ternary_attend_in_cluster<size>, attend, a);
        return true;
    }

    const int pairs = a.qkv.heads[0].count * size / 2;

    ggml_cuda_pool_alloc<ternary_partial> parts(ctx.pool(), splits * pairs);
    a.parts = parts.get();

    const launch merge(pairs * TERNARY_ATTENTION_MAX_SPLITS / TERNARY_MERGE_THREADS, TERNARY_MERGE_THREADS, 0, ctx.stream());
    ggml_cuda_kernel_launch(ternary_attend<size>, attend, a);
    ggml_cuda_kernel_launch(ternary_merge_splits, merge, a.parts, splits, a.dst);
    return true;
}

int ternary_fuse_attention(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, const int first) {
    const ternary_heads_match match(graph, first);

    const int index = ternary_skip_views(graph, match.end);

    ternary_attention a;
    if (match.count != TERNARY_MAX_MATRICES || index == graph->n_nodes || !ternary_is_plain_attention(graph->nodes[index]) ||
        !ternary_describe(a, graph, match, index)) {
        return 0;
    }

    const bool launched =
        a.cells <= ternary_get_decode_tiles(ternary_loaded_arch()).max_attention_cells &&
        (ternary_launch_attention<64>(ctx, a) || ternary_launch_attention<128>(ctx, a) || ternary_launch_attention<256>(ctx, a));
    return launched ? index + 1 - first : 0;
}
