#include "../arch.cuh"
#include "heuristics.cuh"
#include "kernel.cuh"
#include "limit.cuh"

#include <numeric>

namespace ggml_ternary::attention {

// The most CTAs that a cluster of the kernel can have on this device. A part of a GPU may allow fewer than the whole.
template <auto kernel>
static int max_cluster_ctas(const launch_queue & queue, const int threads) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            ctas[GGML_CUDA_MAX_DEVICES];

    const int device = queue.ctx.device;
    std::call_once(asked[device], [&] {
        allow_max_shared_memory<kernel>(device);

        cudaLaunchConfig_t config = {};
        config.gridDim            = MAX_CLUSTER_CTAS;
        config.blockDim           = threads;
        config.dynamicSmemBytes   = queue.device().smpbo;
        CUDA_CHECK(cudaOccupancyMaxPotentialClusterSize(&ctas[device], kernel, &config));
    });
    return std::clamp(ctas[device], 1, MAX_CLUSTER_CTAS);
}

template <int size>
static void lay_out_stage(launch_layout & l, const attention_desc & a) {
    l.stage_bytes = a.is_quantized() ? cta_shape<size>::tile_bytes : 0;
    for (int side = 0; side < 2; ++side) {
        // A head starts on a multiple of its own length, which bounds how far before it its copy starts.
        const int bytes  = a.kv(side).dst_head_bytes;
        const int chunks = ceil_div(bytes + CP_ASYNC_BYTES - std::gcd(bytes, CP_ASYNC_BYTES), CP_ASYNC_BYTES);

        l.copies[side] = { l.stage_bytes, a.kv(side).is_quantized() ? (chunks | 1) * CP_ASYNC_BYTES : cta_shape<size>::pitch };
        l.stage_bytes += TILE_CELLS * l.copies[side].pitch;
    }
}

static void launch_merge(launch_queue & queue, const partial_softmax * parts, const int pairs, const int splits, float2 * dst) {
    int lanes = 1;
    while (lanes * SPLITS_PER_LANE < splits) {
        lanes *= 2;
    }
    allow_max_shared_memory<ternary_merge_splits>(queue.ctx.device);
    queue.launch(ternary_merge_splits, ceil_div(pairs * lanes, MERGE_THREADS), MERGE_THREADS, 0, parts, pairs, splits, lanes, dst);
}

template <int size, bool quantized>
static bool launch_instance(launch_queue & queue, const attention_desc & a) {
    using shape = cta_shape<size>;

    launch_layout l = {};
    lay_out_stage<size>(l, a);

    const size_t shared_bytes = sizeof(shared_heads<size>) + shape::warps * l.stage_bytes;
    const size_t inbox_bytes  = MAX_QUERIES * size / 2 * sizeof(partial_softmax);
    const size_t sm_bytes     = queue.device().smpbo;

    if (shared_bytes > sm_bytes || std::max(a.kv(0).count * a.queries(), a.slices) > UINT16_MAX) {
        return false;
    }

    const bool has_clusters = loaded_arch() >= GGML_CUDA_CC_HOPPER && shared_bytes + inbox_bytes <= sm_bytes;

    kernel_limits limits;
    limits.warps        = shape::warps;
    limits.sms          = queue.device().nsm;
    limits.ctas_per_sm  = 2 * shared_bytes < sm_bytes ? 2 : 1; // the registers allow no more
    limits.cluster_ctas = has_clusters ? max_cluster_ctas<ternary_attend_in_cluster<size, quantized>>(queue, shape::threads) : 1;

    const launch_plan plan = plan_launch(a, limits);

    l.cta_queries  = ceil_div(a.queries(), plan.query_groups);
    l.query_groups = ceil_div(a.queries(), l.cta_queries);
    l.fresh_tokens = plan.has_fresh_tokens ? a.tokens() : 0;
    if (!plan.has_fresh_tokens) {
        launch_heads(queue, { { a.kv(0), a.kv(1) } }, 2, a.tokens());
    }

    const dim3 grid(plan.splits, a.kv(0).count * l.query_groups, a.slices);
    if (plan.in_cluster) {
        queue.launch_in_clusters(ternary_attend_in_cluster<size, quantized>, plan.splits, grid, shape::threads, shared_bytes + inbox_bytes,
                                 a, l);
        return true;
    }

    const int pairs = a.tokens() * a.q().count * a.q().size / 2;

    l.parts = plan.splits > 1 ? queue.scratch<partial_softmax>(size_t(pairs) * plan.splits) : nullptr;
    allow_max_shared_memory<ternary_attend<size, quantized>>(queue.ctx.device);
    queue.launch(ternary_attend<size, quantized>, grid, shape::threads, shared_bytes, a, l);
    if (l.parts) {
        launch_merge(queue, l.parts, pairs, plan.splits, a.dst);
    }
    return true;
}

template <int size>
static bool launch_size(launch_queue & queue, const attention_desc & a) {
    if (a.is_quantized()) {
        return a.q().size == size && launch_instance<size, true>(queue, a);
    }
    const bool is_rotated = a.q().hadamard_order > 0 || a.kv(0).hadamard_order > 0 || a.kv(1).hadamard_order > 0;
    return !is_rotated && a.kv(0).dst_head_bytes % CP_ASYNC_BYTES == 0 && launch_instance<size, false>(queue, a);
}

bool launch_attention(launch_queue & queue, const attention_desc & a) {
    if (a.cells % TILE_CELLS != 0 || a.cells > max_cells(loaded_arch()) || !is_worth_fusing(a, queue.device().nsm)) {
        return false;
    }
    return a.q().size <= 64 ? launch_size<64>(queue, a) : a.q().size <= 128 ? launch_size<128>(queue, a) : launch_size<256>(queue, a);
}

} // namespace ggml_ternary::attention
