#include "launch.cuh"
#include "kernel.cuh"
#include "heuristics.cuh"
#include "quantize.cuh"
#include "routing.cuh"

#include <mutex>

namespace ggml_ternary {

// The architecture list cannot tell sm_90a from sm_90, so this asks for the bounds of the code that the driver has loaded.
template <ggml_type type, int width>
static int prefill_threads(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            threads[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        constexpr auto     kernel = ternary_prefill<type, width>;
        cudaFuncAttributes attributes;
        allow_max_shared_memory<kernel>(device);
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
        threads[device] = attributes.maxThreadsPerBlock;
    });
    return threads[device];
}

// The stages that fit into shared memory beside `other_bytes`.
template <ggml_type type, int width>
static int prefill_stages(const int device, const int other_bytes) {
    const int bytes = int(ggml_cuda_info().devices[device].smpbo) - PRESET_FACTORS_BYTES - other_bytes;
    return std::min(PREFILL_MAX_STAGES, bytes / int(sizeof(prefill_stage<type, width>)));
}

template <ggml_type type>
static void launch_quantize(launch_queue & queue, const product_desc & p, const int width,
                                    const routing_tables & routes, char * operands) {
    const int copies  = p.ids && p.x_strides[0] == 0 && p.ne2.z <= WARP_SIZE ? p.ne2.z : 1;
    const int columns = p.tokens * p.channels / copies;

    // A few columns are done soonest with a warp for each block, and many if they are all on the GPU at once.
    const bool few   = columns <= queue.device().nsm;
    const int  batch = QUANTIZE_BATCH / format_traits<type>::weights;
    const int  warps =
        few ? std::min(p.blocks, QUANTIZE_WARPS) : std::min(ceil_div(p.blocks, batch), QUANTIZE_WARPS / 2);

    const quantize_grid grid = { init_fastdiv_values(p.tokens), init_fastdiv_values(width), copies, routes, operands };
    if (!p.transform.is_present()) {
        queue.launch(ternary_quantize<type, false>, columns, warps * WARP_SIZE, p.blocks * sizeof(uint2), p, grid);
        return;
    }

    // The warps that share a block of the Hadamard transform work in the same round, and the rounds are about equally full.
    const int together = std::max(p.transform.hadamard_size / QUANTIZE_BATCH, 1);
    const int rounds   = ceil_div(p.blocks / batch, few ? QUANTIZE_WARPS : QUANTIZE_WARPS / 2);
    const int threads  = ceil_div(p.blocks / batch, rounds * together) * together * WARP_SIZE;
    queue.launch(ternary_quantize<type, true>, columns, threads, threads * QUANTIZE_VECTORS * sizeof(float4) + p.blocks * sizeof(uint2), p,
                 grid);
}

// Whether there is one result, with a bias for each of its values that can be read 16 bytes at a time.
static bool has_aligned_residual(const product_desc & p) {
    const matrix_desc & m = p.matrices[0];
    return p.matrix_count == 1 && !p.gate && m.bias_stride == m.rows && uintptr_t(m.bias) % sizeof(float4) == 0;
}

template <ggml_type type, int width>
static void launch_prefill(launch_queue & queue, const product_desc & p, const int row_tiles,
                                   const prefill_plan & plan) {
    using stage  = prefill_stage<type, width>;

    const auto & device = queue.device();

    const int split_tiles = row_tiles * plan.batches - plan.whole_tiles;

    char * operands = queue.scratch<char>(size_t(plan.batches) * p.blocks * sizeof(stage::operand));

    routing_tables routes = {};
    if (p.ids) {
        routes.batch_columns = queue.scratch<int>(plan.batches * (width + 1) + p.channels + 1);
        routes.batch_experts = routes.batch_columns + plan.batches * width;
        routes.places        = routes.batch_experts + plan.batches;
        routes.batch_count   = routes.places + p.channels;
        queue.launch(ternary_route, 1, ROUTING_THREADS, 0, p, routes, width);
    }
    launch_quantize<type>(queue, p, width, routes, operands);

    prefill_grid grid;
    grid.row_tiles           = init_fastdiv_values(row_tiles);
    grid.batches             = init_fastdiv_values(plan.batches);
    grid.batches_per_channel = init_fastdiv_values(ceil_div(p.tokens, width));
    grid.whole_tiles         = plan.whole_tiles;
    grid.splits              = init_fastdiv_values(plan.splits);
    grid.jobs                = plan.whole_tiles + split_tiles * plan.splits;
    grid.operands            = operands;
    grid.parts               = split_tiles ? queue.scratch<float2>(split_tiles * plan.splits * width * PREFILL_PAIRS) : nullptr;
    grid.batch_count         = routes.batch_count;
    grid.batch_experts       = routes.batch_experts;
    grid.batch_columns       = routes.batch_columns;

    // Tiles are staged if they can be written 16 bytes at a time, and if the ring then still has three stages.
    constexpr int tile_bytes = sizeof(staged_tile<width>);
    const auto    in_chunks  = [](const matrix_desc & m) { return (uintptr_t(m.dst) | m.rows * sizeof(float)) % sizeof(float4) == 0; };

    const bool can_stage =
        std::all_of(p.matrices, p.matrices + p.matrix_count, in_chunks) && prefill_stages<type, width>(queue.ctx.device, tile_bytes) >= 3;

    grid.staged_residual = can_stage && grid.whole_tiles > 0 && has_aligned_residual(p);
    grid.direct_bias     = p.has_bias() && !grid.staged_residual;
    grid.staged          = grid.staged_residual || (can_stage && grid.jobs > device.nsm);
    grid.stages          = prefill_stages<type, width>(queue.ctx.device, grid.staged ? tile_bytes : 0);

    // A long ring carries the loaders across the start of a job. With one job, it only delays the first activations.
    grid.stages = grid.jobs > device.nsm ? grid.stages : std::min(grid.stages, PREFILL_MAX_STAGES / 2);

    const int shared_bytes = grid.stages * sizeof(stage) + PRESET_FACTORS_BYTES + (grid.staged ? tile_bytes : 0);
    const int threads      = prefill_threads<type, width>(queue.ctx.device);
    queue.launch(ternary_prefill<type, width>, std::min(grid.jobs, device.nsm), threads, shared_bytes, p, grid);

    if (split_tiles) {
        queue.launch(ternary_sum_splits<width>, dim3(split_tiles, width / 8), PREFILL_WORKERS, 0,
                                p, grid);
    }
}

// Wider tiles leave too few registers for a decoder that is not lean.
template <ggml_type type, int width>
constexpr bool prefill_has_width = format_traits<type>::is_lean || width <= 96;

template <ggml_type type, int... widths>
static bool launch_prefill(launch_queue & queue, product_desc & p, std::integer_sequence<int, widths...>) {
    const prefill_tiles   spec    = get_prefill_tiles(loaded_arch());
    const prefill_planner planner = { p, spec, p.number_tiles(PREFILL_PAIRS), queue.device().nsm };

    const prefill_plan plan =
        std::min({ planner.plan(widths, prefill_has_width<type, widths> && spec.tokens.has(widths) &&
                                            prefill_stages<type, widths>(queue.ctx.device, 0) >= 2)... },
                 [](const prefill_plan & a, const prefill_plan & b) { return a.cycles < b.cycles; });
    if (plan.cycles == INT64_MAX) {
        return false;
    }

    const auto launch_if_planned = [&](const auto width) {
        if constexpr (prefill_has_width<type, decltype(width)::value>) {
            if (plan.width == width) {
                launch_prefill<type, decltype(width)::value>(queue, p, planner.row_tiles, plan);
            }
        }
    };
    (launch_if_planned(std::integral_constant<int, widths>{}), ...);
    queue.previous.is_product = true;
    return true;
}

bool launch_prefill(launch_queue & queue, product_desc product) {
#ifdef GGML_CUDA_FORCE_CUBLAS
    const bool usable = false;
#else
    const bool usable = product.blocks <= (product.transform.is_present() ? QUANTIZE_MAX_TRANSFORMED_BLOCKS : QUANTIZE_MAX_BLOCKS);
#endif // GGML_CUDA_FORCE_CUBLAS

    if (!usable || (product.ids && (product.transform.is_present() || product.has_bias() || product.experts > ROUTING_THREADS))) {
        return false;
    }
    return with_type(product.type, [&](const auto type) {
        return launch_prefill<decltype(type)::value>(queue, product, prefill_tokens{});
    });
}

} // namespace ggml_ternary
