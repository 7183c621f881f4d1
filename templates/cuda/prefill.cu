#include "prefill.cuh"
#include "prefill-plan.cuh"
#include "prefill-quantize.cuh"
#include "routing.cuh"

#include <mutex>

// The architecture list cannot tell sm_90a from sm_90, so this asks for the bounds of the code that the driver has loaded.
template <ggml_type type, int width>
static int ternary_prefill_threads(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            threads[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        constexpr auto     kernel = ternary_prefill<type, width>;
        cudaFuncAttributes attributes;
        ternary_take_shared_memory(kernel, device);
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
        threads[device] = attributes.maxThreadsPerBlock;
    });
    return threads[device];
}

// The stages that fit into shared memory beside `other_bytes`.
template <ggml_type type, int width>
static int ternary_prefill_stages(const int device, const int other_bytes) {
    const int bytes = int(ggml_cuda_info().devices[device].smpbo) - TERNARY_PRESET_FACTORS_BYTES - other_bytes;
    return std::min(TERNARY_PREFILL_MAX_STAGES, bytes / int(sizeof(ternary_prefill_stage<type, width>)));
}

template <ggml_type type>
static void ternary_launch_quantize(ggml_backend_cuda_context & ctx, const ternary_product & p, const int width,
                                    const ternary_routes & routes, char * operands) {
    const int copies  = p.ids && p.x_strides[0] == 0 && p.ne2.z <= WARP_SIZE ? p.ne2.z : 1;
    const int columns = p.tokens * p.channels / copies;

    // A few columns are done soonest with a warp for each block, and many if they are all on the GPU at once.
    const bool few   = columns <= ggml_cuda_info().devices[ctx.device].nsm;
    const int  batch = TERNARY_QUANTIZE_BATCH / ternary_format<type>::weights;
    const int  warps =
        few ? std::min(p.blocks, TERNARY_QUANTIZE_WARPS) : std::min(ternary_ceil_div(p.blocks, batch), TERNARY_QUANTIZE_WARPS / 2);

    const ternary_quantize_grid grid = { init_fastdiv_values(p.tokens), init_fastdiv_values(width), copies, routes, operands };
    ggml_cuda_kernel_launch(ternary_quantize<type>,
                            ggml_cuda_kernel_launch_params(columns, warps * WARP_SIZE, p.blocks * sizeof(uint2), ctx.stream()), p, grid);
}

// Whether there is one result, with a bias for each of its values that can be read 16 bytes at a time.
static bool ternary_has_aligned_residual(const ternary_product & p) {
    const ternary_matrix & m = p.matrices[0];
    return p.matrix_count == 1 && !p.gate && m.bias_stride == m.rows && uintptr_t(m.bias) % sizeof(float4) == 0;
}

template <ggml_type type, int width>
static void ternary_launch_prefill(ggml_backend_cuda_context & ctx, const ternary_product & p, const int row_tiles,
                                   const ternary_prefill_plan & plan) {
    using stage  = ternary_prefill_stage<type, width>;
    using launch = ggml_cuda_kernel_launch_params;

    const auto & device = ggml_cuda_info().devices[ctx.device];

    const int split_tiles = row_tiles * plan.batches - plan.whole_tiles;

    ggml_cuda_pool_alloc<char>   operands(ctx.pool(), size_t(plan.batches) * p.blocks * sizeof(stage::operand));
    ggml_cuda_pool_alloc<float2> parts(ctx.pool());
    ggml_cuda_pool_alloc<int>    tables(ctx.pool());

    ternary_routes routes = {};
    if (p.ids) {
        routes.batch_columns = tables.alloc(plan.batches * (width + 1) + p.channels + 1);
        routes.batch_experts = routes.batch_columns + plan.batches * width;
        routes.places        = routes.batch_experts + plan.batches;
        routes.batch_count   = routes.places + p.channels;
        ggml_cuda_kernel_launch(ternary_route, launch(1, TERNARY_ROUTING_THREADS, 0, ctx.stream()), p, routes, width);
    }
    ternary_launch_quantize<type>(ctx, p, width, routes, operands.get());

    ternary_prefill_grid grid;
    grid.row_tiles           = init_fastdiv_values(row_tiles);
    grid.batches             = init_fastdiv_values(plan.batches);
    grid.batches_per_channel = init_fastdiv_values(ternary_ceil_div(p.tokens, width));
    grid.whole_tiles         = plan.whole_tiles;
    grid.splits              = init_fastdiv_values(plan.splits);
    grid.jobs                = plan.whole_tiles + split_tiles * plan.splits;
    grid.operands            = operands.get();
    grid.parts               = split_tiles ? parts.alloc(split_tiles * plan.splits * width * TERNARY_PREFILL_PAIRS) : nullptr;
    grid.batch_count         = routes.batch_count;
    grid.batch_experts       = routes.batch_experts;
    grid.batch_columns       = routes.batch_columns;

    // Tiles are staged if they can be written 16 bytes at a time, and if the ring then still has three stages.
    constexpr int tile_bytes = sizeof(ternary_staged_tile<width>);
    const auto    in_chunks  = [](const ternary_matrix & m) { return (uintptr_t(m.dst) | m.rows * sizeof(float)) % sizeof(float4) == 0; };

    const bool can_stage =
        std::all_of(p.matrices, p.matrices + p.matrix_count, in_chunks) && ternary_prefill_stages<type, width>(ctx.device, tile_bytes) >= 3;

    grid.staged_residual = can_stage && grid.whole_tiles > 0 && ternary_has_aligned_residual(p);
    grid.direct_bias     = p.has_bias() && !grid.staged_residual;
    grid.staged          = grid.staged_residual || (can_stage && grid.jobs > device.nsm);
    grid.stages          = ternary_prefill_stages<type, width>(ctx.device, grid.staged ? tile_bytes : 0);

    // A long ring carries the loaders across the start of a job. With one job, it only delays the first activations.
    grid.stages = grid.jobs > device.nsm ? grid.stages : std::min(grid.stages, TERNARY_PREFILL_MAX_STAGES / 2);

    const int shared_bytes = grid.stages * sizeof(stage) + TERNARY_PRESET_FACTORS_BYTES + (grid.staged ? tile_bytes : 0);
    const int threads      = ternary_prefill_threads<type, width>(ctx.device);
    ggml_cuda_kernel_launch(ternary_prefill<type, width>, launch(std::min(grid.jobs, device.nsm), threads, shared_bytes, ctx.stream()), p,
                            grid);

    if (split_tiles) {
        ggml_cuda_kernel_launch(ternary_sum_splits<width>, launch(dim3(split_tiles, width / 8), TERNARY_PREFILL_WORKERS, 0, ctx.stream()),
                                p, grid);
    }
}

// Wider tiles leave too few registers for a decoder that is not lean.
template <ggml_type type, int width>
constexpr bool ternary_prefill_has_width = ternary_format<type>::is_lean || width <= 96;

template <ggml_type type, int... widths>
static bool ternary_launch_prefill(ggml_backend_cuda_context & ctx, ternary_product & p, std::integer_sequence<int, widths...>) {
    const ternary_prefill_tiles   spec    = ternary_get_prefill_tiles(ternary_loaded_arch());
    const ternary_prefill_planner planner = { p, spec, p.number_tiles(TERNARY_PREFILL_PAIRS), ggml_cuda_info().devices[ctx.device].nsm };

    const ternary_prefill_plan plan =
        std::min({ planner.plan(widths, ternary_prefill_has_width<type, widths> && spec.tokens.has(widths) &&
                                            ternary_prefill_stages<type, widths>(ctx.device, 0) >= 2)... },
                 [](const ternary_prefill_plan & a, const ternary_prefill_plan & b) { return a.cycles < b.cycles; });
    if (plan.cycles == INT64_MAX) {
        return false;
    }

    const auto launch_if_planned = [&](const auto width) {
        if constexpr (ternary_prefill_has_width<type, decltype(width)::value>) {
            if (plan.width == width) {
                ternary_launch_prefill<type, decltype(width)::value>(ctx, p, planner.row_tiles, plan);
            }
        }
    };
    (launch_if_planned(std::integral_constant<int, widths>{}), ...);
    return true;
}

bool ternary_launch_prefill(ggml_backend_cuda_context & ctx, ternary_product product) {
#ifdef GGML_CUDA_FORCE_CUBLAS
    const bool usable = false;
#else
    const bool usable = product.blocks <= TERNARY_QUANTIZE_MAX_BLOCKS;
#endif // GGML_CUDA_FORCE_CUBLAS

    if (!usable || (product.ids && (product.has_bias() || product.experts > TERNARY_ROUTING_THREADS))) {
        return false;
    }
    return ternary_with_type(product.type, [&](const auto type) {
        return ternary_launch_prefill<decltype(type)::value>(ctx, product, ternary_prefill_tokens{});
    });
}
