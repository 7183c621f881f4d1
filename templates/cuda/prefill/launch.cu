// A product of many tokens is up to four launches:
//
//   ternary_route (with experts) -> ternary_quantize -> ternary_prefill -> ternary_sum_splits (if tiles are split along k)

#include "launch.cuh"
#include "heuristics.cuh"
#include "kernel.cuh"

#include <mutex>

namespace ggml_ternary::prefill {

// A row's scales must fit into the shared memory of ternary_quantize, on any GPU that has these kernels.
constexpr int MAX_SCALES_PER_ROW = 4096;

// The architecture list cannot tell sm_90a from sm_90, so this asks for the bounds of the code that the driver has loaded.
template <auto kernel>
static int loaded_threads(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            threads[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        cudaFuncAttributes attributes;
        allow_max_shared_memory<kernel>(device);
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
        threads[device] = attributes.maxThreadsPerBlock;
    });
    return threads[device];
}

static routing_tables launch_route(launch_queue & queue, const product_desc & p, const tile_plan & plan) {
    routing_tables routes;
    routes.batch_columns = queue.scratch<int>(plan.batches * (plan.width + 1) + p.channels + 1);
    routes.batch_experts = routes.batch_columns + plan.batches * plan.width;
    routes.places        = routes.batch_experts + plan.batches;
    routes.batch_count   = routes.places + p.channels;
    queue.launch(ternary_route, 1, ROUTING_THREADS, 0, p, routes, plan.width);
    return routes;
}

template <typename step, bool has_transform>
static void launch_quantize(launch_queue & queue, const product_desc & p, const quantize_grid & grid) {
    using shape = quantize_shape<step, has_transform>;

    constexpr auto kernel = ternary_quantize<step, has_transform>;
    allow_max_shared_memory<kernel>(queue.ctx.device);

    const int columns = p.tokens * p.channels / grid.copies;
    const int warps   = quantize_warps<step, has_transform>(p, columns, queue.device().nsm);
    queue.launch(kernel, columns, warps * WARP_SIZE, shape::shared_bytes(warps, step::count(p.blocks_per_row)), p, grid);
}

template <typename step>
static const char * launch_quantize(launch_queue & queue, const product_desc & p, const tile_plan & plan, const routing_tables & routes) {
    quantize_grid grid;
    grid.tokens   = init_fastdiv_values(p.tokens);
    grid.width    = init_fastdiv_values(plan.width);
    grid.copies   = p.ids && p.x_strides[0] == 0 && p.ne2.z <= WARP_SIZE ? p.ne2.z : 1;
    grid.routes   = routes;
    grid.operands = queue.scratch<char>(size_t(plan.batches) * step::count(p.blocks_per_row) * operand_layout<step>{ plan.width }.bytes());

    if (p.transform.is_present()) {
        launch_quantize<step, true>(queue, p, grid);
    } else if constexpr (!step::needs_rotation) {
        launch_quantize<step, false>(queue, p, grid);
    }
    return grid.operands;
}

template <typename step, int width>
static void launch_tiles(launch_queue & queue, const product_desc & p, const int row_tiles, const tile_plan & plan) {
    const auto & device = queue.device();

    const routing_tables routes      = p.ids ? launch_route(queue, p, plan) : routing_tables{};
    const int            split_tiles = row_tiles * plan.batches - plan.whole_tiles;

    job_grid grid;
    grid.operands            = launch_quantize<step>(queue, p, plan, routes);
    grid.partial_sums        = split_tiles ? queue.scratch<float2>(split_tiles * plan.splits * width * TILE_PAIRS) : nullptr;
    grid.row_tiles           = init_fastdiv_values(row_tiles);
    grid.batches             = init_fastdiv_values(plan.batches);
    grid.batches_per_channel = init_fastdiv_values(ceil_div(p.tokens, width));
    grid.whole_tiles         = plan.whole_tiles;
    grid.splits              = init_fastdiv_values(plan.splits);
    grid.jobs                = plan.whole_tiles + split_tiles * plan.splits;
    grid.steps               = step::count(p.blocks_per_row);
    grid.batch_count         = routes.batch_count;
    grid.batch_experts       = routes.batch_experts;
    grid.batch_columns       = routes.batch_columns;
    plan_shared_memory<step, width>(grid, p, device.nsm, device.smpbo);

    constexpr auto kernel = ternary_prefill<step, width>;

    const int shared_bytes =
        grid.stages * sizeof(stage_layout<step, width>) + PRESET_FACTORS_BYTES + (grid.has_staged_tiles ? sizeof(staged_tile<width>) : 0);
    queue.launch(kernel, std::min(grid.jobs, device.nsm), loaded_threads<kernel>(queue.ctx.device), shared_bytes, p, grid);

    if (split_tiles) {
        queue.launch(ternary_sum_splits<width>, dim3(split_tiles, width / 8), CONSUMER_THREADS, 0, p, grid);
    }
}

template <typename step, int width>
static bool can_launch(const launch_queue & queue) {
    if constexpr (has_registers_for<step, width>) {
        return stages_that_fit<step, width>(queue.device().smpbo, 0) >= 2 &&
               (!needs_wgmma<step, width> || loaded_threads<ternary_prefill<step, width>>(queue.ctx.device) == WGMMA_CTA_THREADS);
    } else {
        return false;
    }
}

template <typename step, int... widths>
static bool launch_best_width(launch_queue & queue, product_desc & p, std::integer_sequence<int, widths...>) {
    const auto &        device  = queue.device();
    const prefill_tiles spec    = get_prefill_tiles(loaded_arch());
    const tile_planner  planner = { p, spec, p.number_tiles(TILE_PAIRS), step::count(p.blocks_per_row), step::weights, device.nsm };

    const tile_plan plan = std::min({ planner.plan(widths, spec.tokens.has(widths) && can_launch<step, widths>(queue))... },
                                    [](const tile_plan & a, const tile_plan & b) { return a.cycles < b.cycles; });
    if (plan.cycles == INT64_MAX || planner.steps * step::activation_scales > MAX_SCALES_PER_ROW) {
        return false;
    }

    const auto launch_if_planned = [&](const auto width) {
        if constexpr (has_registers_for<step, decltype(width)::value>) {
            if (plan.width == width) {
                launch_tiles<step, decltype(width)::value>(queue, p, planner.row_tiles, plan);
            }
        }
    };
    (launch_if_planned(std::integral_constant<int, widths>{}), ...);
    queue.previous.is_product = true;
    return true;
}

template <int alignment>
static bool are_rows_aligned(const product_desc & p) {
    uintptr_t addresses = uintptr_t(p.gate) | p.row_bytes;
    for (const matrix_desc & matrix : p.matrices) {
        addresses |= uintptr_t(matrix.weights);
    }
    return addresses % alignment == 0;
}

// Takes long steps wherever they round the activations well enough.
template <ggml_type type>
static bool launch_best_step(launch_queue & queue, product_desc & p) {
    using long_step = step_traits<type, false>;

    if constexpr (cpu_rounds_finer<type>) {
        if (!p.transform.hadamard_size || !are_rows_aligned<long_step::alignment>(p)) {
            return launch_best_width<step_traits<type, true>>(queue, p, prefill_tokens{});
        }
    }
    return launch_best_width<long_step>(queue, p, prefill_tokens{});
}

} // namespace ggml_ternary::prefill

bool ggml_ternary::launch_prefill(launch_queue & queue, product_desc product) {
#ifdef GGML_CUDA_FORCE_CUBLAS
    const bool is_allowed = false;
#else
    const bool is_allowed = true;
#endif // GGML_CUDA_FORCE_CUBLAS

    if (!is_allowed ||
        (product.ids && (product.transform.is_present() || product.has_bias() || product.experts > prefill::ROUTING_THREADS))) {
        return false;
    }
    return with_type(product.type, [&](const auto type) { return prefill::launch_best_step<decltype(type)::value>(queue, product); });
}
