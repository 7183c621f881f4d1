#include "launch.cuh"
#include "heuristics.cuh"
#include "kernel.cuh"
#include "transform.cuh"

namespace ggml_ternary::decode {

// Sets the kernel up, and tells whether the registers of the code that the driver has loaded allow two CTAs on an SM.
template <auto kernel>
static bool fits_twice(const int device, const int threads) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            ctas[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        allow_max_shared_memory<kernel>(device);
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&ctas[device], kernel, threads, 0));
    });
    return ctas[device] >= 2;
}

// Returns the quantized activations.
template <ggml_type type, int planes, int vectors = step_traits<type>::weights / TRANSFORM_VECTOR>
static const char * launch_transform(launch_queue & queue, const product_desc & p) {
    if constexpr (planes == planes_for<type>(true) && vectors < TRANSFORM_MAX_VECTORS) {
        if (p.transform.hadamard_size > TRANSFORM_MAX_WARPS * vectors * TRANSFORM_VECTOR) {
            return launch_transform<type, planes, TRANSFORM_MAX_VECTORS>(queue, p);
        }
    }
    constexpr auto kernel = ternary_transform<type, planes, vectors>;

    const int  row_length = p.blocks_per_row * format_traits<type>::weights;
    const int  cta_values = std::max(p.transform.hadamard_size, TRANSFORM_SPAN);
    const dim3 grid(row_length / cta_values, p.tokens, p.transform.normalized ? 2 : 1);

    char * quantized_x = queue.scratch<char>(row_length / step_traits<type>::weights * p.tokens * x_layout<type, planes>::bytes);
    allow_max_shared_memory<kernel>(queue.ctx.device);
    queue.launch(kernel, grid, cta_values / (4 * vectors), 0, p, row_length, quantized_x);
    return quantized_x;
}

template <ggml_type type, int max_tokens, int planes>
static bool launch(launch_queue & queue, product_desc & p, const product_desc * shared_expert, const decode_tiles & spec,
                   const int columns) {
    using step = step_traits<type>;

    constexpr int  threads          = cta_shape<max_tokens>::threads;
    constexpr auto whole_kernel     = ternary_decode<type, max_tokens, planes, false>;
    constexpr auto splitting_kernel = ternary_decode<type, max_tokens, planes, true>;

    const int device = queue.ctx.device;

    instance_sizes sizes;
    sizes.step_weights     = step::weights;
    sizes.step_bytes       = step::bytes;
    sizes.x_step_bytes     = x_layout<type, planes>::bytes;
    sizes.epilogue_threads = cta_shape<max_tokens>::epilogue_warps * WARP_SIZE;
    sizes.max_tokens       = max_tokens;

    planner plan(p, shared_expert, spec, sizes, queue.device().nsm);

    const bool is_twice = plan.l.split_tiles ? fits_twice<splitting_kernel>(device, threads) : fits_twice<whole_kernel>(device, threads);
    if (!plan.lay_out(queue.previous, is_twice, queue.device().smpbo)) {
        return false;
    }
    plan.l.columns = columns;

    queue.announce(first_weights(p, spec, queue.device().nsm));
    if (quantizes_once(p)) {
        plan.l.quantized_x = launch_transform<type, planes>(queue, p);
    }

    launch_products both;
    both.products[0]         = p;
    both.products[1]         = shared_expert ? *shared_expert : p;
    both.first_cta_of_second = shared_expert ? plan.l.ctas_per_channel.z * p.channels : UINT32_MAX;
    both.products[1].number_tiles(TILE_PAIRS);

    queue.launch(plan.l.split_tiles ? splitting_kernel : whole_kernel, plan.ctas, threads, plan.shared_bytes, both, plan.l);
    queue.previous.is_product  = true;
    queue.previous.leaves_room = plan.leaves_room;
    return true;
}

template <ggml_type type, int planes>
static bool launch(launch_queue & queue, product_desc & p, const product_desc * shared_expert, const decode_tiles & spec,
                   const int columns) {
    if (p.blocks_per_row % step_traits<type>::blocks != 0) {
        return false;
    }
    switch (max_tokens_for(p.tokens, p.blocks_per_row / step_traits<type>::blocks)) {
        case 1: return launch<type, 1, planes>(queue, p, shared_expert, spec, columns);
        case FEW_TOKENS: return launch<type, FEW_TOKENS, planes>(queue, p, nullptr, spec, columns);
        default: return launch<type, MAX_TOKENS, planes>(queue, p, nullptr, spec, columns);
    }
}

} // namespace ggml_ternary::decode

bool ggml_ternary::launch_decode(launch_queue & queue, product_desc p, const product_desc * shared_expert) {
    using namespace decode;

    const decode_tiles spec    = get_decode_tiles(loaded_arch());
    const int          sms     = queue.device().nsm;
    const int          columns = p.tokens * p.channels;

    regroup_tokens(p, spec, sms);
    return suits(p, spec, p.channels + (shared_expert ? 1 : 0), sms) && with_type(p.type, [&](const auto constant) {
               constexpr ggml_type type = decltype(constant)::value;
               return p.transform.hadamard_size ? launch<type, planes_for<type>(true)>(queue, p, shared_expert, spec, columns)
                                                : launch<type, planes_for<type>(false)>(queue, p, shared_expert, spec, columns);
           });
}
