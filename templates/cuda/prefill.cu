#include "prefill.cuh"
#include "prefill-tiles.cuh"
#include "routing.cuh"
#include "tiles.cuh"

#include <mutex>

struct ternary_prefill_plan {
    int     width;
    int     batches;
    int     whole_tiles;
    int     splits;
    int64_t cycles;
};

// The tiles of a last, partial wave may be split along k, so that they fill the GPU.
static ternary_prefill_plan ternary_plan_dense(const ternary_product & p, const int row_tiles, const int sms, const int width) {
    const int     batches = (p.tokens + width - 1) / width * p.channels;
    const int     tiles   = row_tiles * batches;
    const int     rest    = tiles % sms;
    const int64_t whole   = ternary_prefill_job_cycles(width, p.blocks);

    ternary_prefill_plan best = { width, batches, tiles, 1, (tiles + sms - 1) / sms * whole };
    for (int splits = 2; splits <= std::min(p.blocks, TERNARY_PREFILL_MAX_SPLITS) && rest > 0 && rest * splits <= sms; ++splits) {
        const int64_t part   = ternary_prefill_job_cycles(width, (p.blocks + splits - 1) / splits);
        const int64_t cycles = tiles / sms * whole + part + ternary_prefill_split_cycles(width);
        if (cycles < best.cycles) {
            best = { width, batches, tiles - rest, splits, cycles };
        }
    }
    return best;
}

// The host never learns the routing. It makes room for the worst, and picks the width for counts that spread around their mean.
static ternary_prefill_plan ternary_plan_routed(const ternary_product & p, const int row_tiles, const int width) {
    const int experts = std::min(p.experts, p.channels);
    const int batches = experts + (p.channels - experts) / width;

    int64_t expected = 0;
    for (int eighths = 4; eighths <= 12; ++eighths) {
        expected += (int64_t(p.channels) * eighths / 8 / experts + width) / width;
    }
    return { width, batches, row_tiles * batches, 1, expected * ternary_prefill_job_cycles(width, p.blocks) };
}

template <ggml_type type, int width>
static void ternary_launch_prefill(ggml_backend_cuda_context & ctx, const ternary_product & p, const int row_tiles,
                                   const ternary_prefill_plan & plan) {
    using operand = ternary_operand<type, width>;
    using launch  = ggml_cuda_kernel_launch_params;

    const int sms         = ggml_cuda_info().devices[ctx.device].nsm;
    const int columns     = p.tokens * p.channels;
    const int split_tiles = row_tiles * plan.batches - plan.whole_tiles;

    ggml_cuda_pool_alloc<operand> operands(ctx.pool(), size_t(plan.batches) * p.blocks);
    ggml_cuda_pool_alloc<float2>  parts(ctx.pool());
    ggml_cuda_pool_alloc<int>     tables(ctx.pool());

    ternary_routes routes = {};
    if (p.ids) {
        routes.batch_columns = tables.alloc(plan.batches * (width + 1) + columns);
        routes.batch_experts = routes.batch_columns + plan.batches * width;
        routes.places        = routes.batch_experts + plan.batches;
        ggml_cuda_kernel_launch(ternary_route, launch(1, TERNARY_ROUTING_THREADS, 0, ctx.stream()), p, routes, plan.batches, width);
    }

    const int  quantize_warps = std::min(p.blocks, TERNARY_QUANTIZE_WARPS);
    const dim3 quantize_grid(columns, (p.blocks + quantize_warps - 1) / quantize_warps);
    ggml_cuda_kernel_launch(ternary_quantize<type, width>, launch(quantize_grid, quantize_warps * WARP_SIZE, 0, ctx.stream()), p,
                            init_fastdiv_values(p.tokens), routes.places, operands.get());

    ternary_prefill_grid grid;
    grid.row_tiles           = init_fastdiv_values(row_tiles);
    grid.batches             = init_fastdiv_values(plan.batches);
    grid.batches_per_channel = init_fastdiv_values((p.tokens + width - 1) / width);
    grid.whole_tiles         = plan.whole_tiles;
    grid.splits              = init_fastdiv_values(plan.splits);
    grid.jobs                = plan.whole_tiles + split_tiles * plan.splits;
    grid.operands            = operands.get();
    grid.parts               = split_tiles ? parts.alloc(split_tiles * plan.splits * width * TERNARY_PREFILL_PAIRS) : nullptr;
    grid.batch_experts       = routes.batch_experts;
    grid.batch_columns       = routes.batch_columns;

    constexpr size_t shared_bytes = sizeof(ternary_prefill_shared<type, width>);
    CUDA_SET_SHARED_MEMORY_LIMIT((ternary_prefill<type, width>), shared_bytes);
    ggml_cuda_kernel_launch(ternary_prefill<type, width>,
                            launch(std::min(grid.jobs, sms), TERNARY_PREFILL_THREADS, shared_bytes, ctx.stream()), p, grid);

    if (split_tiles) {
        ggml_cuda_kernel_launch(ternary_sum_splits<width>, launch(dim3(split_tiles, width / 8), TERNARY_PREFILL_WORKERS, 0, ctx.stream()),
                                p, grid);
    }
}

template <ggml_type type, int... widths>
static bool ternary_launch_prefill(ggml_backend_cuda_context & ctx, ternary_product & p, std::integer_sequence<int, widths...>) {
    const int sms       = ggml_cuda_info().devices[ctx.device].nsm;
    const int row_tiles = p.number_tiles(TERNARY_PREFILL_PAIRS);

    const ternary_prefill_plan plan =
        std::min({ (p.ids ? ternary_plan_routed(p, row_tiles, widths) : ternary_plan_dense(p, row_tiles, sms, widths))... },
                 [](const ternary_prefill_plan & a, const ternary_prefill_plan & b) { return a.cycles < b.cycles; });

    ((plan.width == widths ? ternary_launch_prefill<type, widths>(ctx, p, row_tiles, plan) : void()), ...);
    return true;
}

// The architecture list cannot tell sm_90a from sm_90, so ask for the code that the driver has loaded: a stub has no shared memory.
static bool ternary_prefill_is_loaded(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static bool           loaded[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        cudaFuncAttributes attributes;
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, ternary_route));
        loaded[device] = attributes.sharedSizeBytes > 0;
    });
    return loaded[device];
}

bool ternary_launch_prefill(ggml_backend_cuda_context & ctx, ternary_product product) {
#ifdef GGML_CUDA_FORCE_CUBLAS
    const bool usable = false;
#else
    const bool usable = ternary_prefill_is_loaded(ctx.device);
#endif // GGML_CUDA_FORCE_CUBLAS

    const bool biased = product.matrices[0].bias || product.gate_bias;
    if (!usable || (product.ids && (biased || product.experts > TERNARY_ROUTING_THREADS))) {
        return false;
    }
    return ternary_with_type(product.type, [&](const auto type) {
        return ternary_launch_prefill<decltype(type)::value>(ctx, product, ternary_prefill_widths{});
    });
}
