#pragma once

// Which launches to use, and how to split the work. The numbers are from timing whole layers on an H200.
// In a "round", each warp of a CTA takes one tile.

#include "layout.cuh"

#include <algorithm>

namespace ggml_ternary::attention {

// What the device allows the kernels of one head size and cache type.
struct kernel_limits {
    int warps;
    int sms;
    int ctas_per_sm;
    int cluster_ctas; // 1 without clusters
};

struct launch_plan {
    int  query_groups;
    int  splits;
    bool in_cluster;
    bool has_fresh_tokens;
};

// Each group of queries reads the cache anew, where llama.cpp's kernel takes up to 64 queries at once. But that one first
// converts a quantized cache to F16, which takes about as long as three readings.
static inline bool is_worth_fusing(const attention_desc & a, const int sms) {
    constexpr int     most_queries         = 64;
    constexpr int64_t reread_values_per_sm = 128 << 10; // take as long as the launches that the fusion saves

    const int rereadings = ceil_div(a.queries(), MAX_QUERIES) - (a.is_quantized() ? 3 : 1);
    return a.queries() <= most_queries &&
           rereadings * int64_t(a.slices) * a.cells * 2 * a.kv(0).count * a.q().size <= reread_values_per_sm * sms;
}

// The splits for a cache whose time is latency. The launch leaves room for the products before and after it, and spreads
// the cells over half of the SMs, or over more if a warp would else take several tiles.
static inline int few_splits(const int ctas_per_split, const int unsplit_rounds, const kernel_limits & limits) {
    const int most = limits.cluster_ctas > 1 ? limits.cluster_ctas : MAX_SPLITS;

    int splits = 1;
    while (2 * splits <= most && 2 * splits * ctas_per_split <= (splits < unsplit_rounds ? limits.sms : limits.sms / 2) &&
           splits < unsplit_rounds * limits.warps) {
        splits *= 2;
    }
    return splits;
}

// The splits for a cache whose time is bandwidth: they fill the GPU.
static inline int many_splits(const attention_desc & a, const int ctas_per_split, const int unsplit_rounds, const kernel_limits & limits) {
    // A second CTA on each SM keeps more copies in flight. But from so many splits on, merging twice as many costs more.
    constexpr int ample_splits = 32;

    // The host cannot see the mask. One long sequence among short ones must not be left to a few SMs.
    constexpr int most_rounds = 16;

    const int ctas_per_sm = limits.sms / ctas_per_split >= ample_splits ? 1 : limits.ctas_per_sm;
    const int for_balance = a.slices > 1 ? ceil_div(unsplit_rounds, most_rounds) : 1;
    return std::min(std::max(limits.sms * ctas_per_sm / ctas_per_split, for_balance), MAX_SPLITS);
}

// Into how many CTAs the queries of a head are dealt. More than necessary read the cache again, but shorten the prologue.
static inline int query_groups(const attention_desc & a, const int unsplit_rounds, const kernel_limits & limits) {
    constexpr int warp_schedulers = 4;

    const int fewest = ceil_div(a.queries(), MAX_QUERIES);

    // The groups that leave a CTA so many heads to compute, if the cells then take at most so many rounds; or 0.
    const auto with_heads = [&](const int heads, const float rounds) {
        const int queries = heads - 2 * a.tokens();
        const int groups  = queries > 0 ? ceil_div(a.queries(), queries) : 0;
        return groups > 0 && unsplit_rounds <= rounds * few_splits(a.slices * a.kv(0).count * groups, unsplit_rounds, limits) ? groups : 0;
    };

    // It is quickest if no two heads share a scheduler. A warp's second head is slow, as it is not set up before the PDL wait.
    return std::max({ fewest, with_heads(warp_schedulers, 0.5f), with_heads(limits.warps, 2.0f) });
}

static inline launch_plan plan_launch(const attention_desc & a, const kernel_limits & limits) {
    // A full GPU and a merge by a second kernel cost about so many rounds.
    constexpr int full_gpu_rounds = 4;

    const int unsplit_rounds = ceil_div(a.cells, TILE_CELLS * limits.warps);

    launch_plan plan;
    plan.query_groups = query_groups(a, unsplit_rounds, limits);

    const int fresh_heads = ceil_div(a.queries(), plan.query_groups) + 2 * a.tokens();

    plan.has_fresh_tokens = a.tokens() == 1 || (a.tokens() <= MAX_FRESH_TOKENS && fresh_heads <= limits.warps);

    const int ctas_per_split = a.slices * a.kv(0).count * plan.query_groups;
    const int few            = few_splits(ctas_per_split, unsplit_rounds, limits);
    const int many           = many_splits(a, ctas_per_split, unsplit_rounds, limits);

    const bool fills_gpu = ceil_div(unsplit_rounds, few) - ceil_div(unsplit_rounds, many) >= full_gpu_rounds;

    // Larger clusters do not pack well onto a full GPU.
    plan.splits     = fills_gpu ? many : few;
    plan.in_cluster = limits.cluster_ctas > 1 && plan.splits > 1 && (!fills_gpu || plan.splits == 2);
    return plan;
}

} // namespace ggml_ternary::attention
