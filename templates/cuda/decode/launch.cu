#include "launch.cuh"
#include "heuristics.cuh"
#include "kernel.cuh"
#include "transform.cuh"

namespace ggml_ternary::decode {

constexpr int SM_REGISTERS = 65536;

// What a CTA of the code that the driver has loaded takes of an SM.
struct cta_footprint {
    int registers_per_thread;
    int static_bytes;
};

template <auto kernel>
static cta_footprint footprint_of(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static cta_footprint  footprints[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        allow_max_shared_memory<kernel>(device);

        cudaFuncAttributes attributes;
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
        footprints[device] = { GGML_PAD(attributes.numRegs, 8), int(attributes.sharedSizeBytes) };
    });
    return footprints[device];
}

// The launch of ternary_transform for a product.
struct transform_launch {
    void (*kernel)(pdl_trigger, product_desc, int, char *) = nullptr;

    dim3 grid;
    int  threads      = 0;
    int  registers    = 0; // of a CTA
    int  shared_bytes = 0;

    template <ggml_type type, int planes, int vectors>
    static transform_launch of(const product_desc & p, const int row_length, const int device) {
        const int           cta_values = std::max(p.transform.hadamard_size, TRANSFORM_SPAN);
        const cta_footprint footprint  = footprint_of<ternary_transform<type, planes, vectors>>(device);

        transform_launch launch;
        launch.kernel       = ternary_transform<type, planes, vectors>;
        launch.grid         = dim3(row_length / cta_values + (p.transform.normalized ? 1 : 0), p.tokens);
        launch.threads      = cta_values / (4 * vectors);
        launch.registers    = launch.threads * footprint.registers_per_thread;
        launch.shared_bytes = footprint.static_bytes + RESERVED_SHARED_BYTES;
        return launch;
    }

    template <ggml_type type, int planes>
    static transform_launch of(const product_desc & p, const int row_length, const int device) {
        constexpr int step_vectors = step_traits<type>::weights / TRANSFORM_VECTOR;
        if constexpr (planes == planes_for<type>(true)) {
            if (p.transform.hadamard_size > TRANSFORM_MAX_WARPS * step_vectors * TRANSFORM_VECTOR) {
                return of<type, planes, TRANSFORM_MAX_VECTORS>(p, row_length, device);
            }
        }
        return p.transform.is_present() ? of<type, planes, step_vectors>(p, row_length, device) : transform_launch{};
    }
};

template <ggml_type type, int max_tokens, int planes>
static bool launch(launch_queue & queue, product_desc & p, const product_desc * shared_expert, const decode_tiles & spec,
                   const int columns) {
    using step = step_traits<type>;

    constexpr int  threads          = cta_shape<max_tokens>::threads;
    constexpr auto whole_kernel     = ternary_decode<type, max_tokens, planes, false>;
    constexpr auto splitting_kernel = ternary_decode<type, max_tokens, planes, true>;

    const int device     = queue.ctx.device;
    const int row_length = p.blocks * format_traits<type>::weights;

    instance_sizes sizes;
    sizes.step_weights     = step::weights;
    sizes.step_bytes       = step::bytes;
    sizes.x_step_bytes     = x_layout<type, planes>::bytes;
    sizes.epilogue_threads = cta_shape<max_tokens>::epilogue_warps * WARP_SIZE;
    sizes.max_tokens       = max_tokens;

    planner plan(p, shared_expert, spec, sizes, queue.device().nsm);

    const transform_launch transform = transform_launch::of<type, planes>(p, row_length, device);
    const cta_footprint    footprint = plan.l.split_tiles ? footprint_of<splitting_kernel>(device) : footprint_of<whole_kernel>(device);

    sm_resources resources;
    resources.spare_registers     = SM_REGISTERS - 2 * threads * footprint.registers_per_thread;
    resources.transform_registers = transform.registers;
    resources.transform_bytes     = transform.shared_bytes;
    if (!plan.lay_out(queue.previous, resources, queue.device().smpbo)) {
        return false;
    }
    plan.l.columns = columns;

    if (transform.kernel) {
        char * quantized_x = queue.scratch<char>(plan.l.steps_per_row * p.tokens * sizes.x_step_bytes);
        queue.launch(transform.kernel, transform.grid, transform.threads, 0, p, row_length, quantized_x);
        plan.l.quantized_x = quantized_x;
    }

    launch_products both;
    both.products[0]         = p;
    both.products[1]         = shared_expert ? *shared_expert : p;
    both.first_cta_of_second = shared_expert ? plan.l.ctas_per_channel.z * p.channels : UINT32_MAX;
    both.products[1].number_tiles(TILE_PAIRS);

    queue.launch(plan.l.split_tiles ? splitting_kernel : whole_kernel, plan.ctas, threads, plan.shared_bytes, both, plan.l);
    queue.previous.is_product      = true;
    queue.previous.spare_registers = plan.leaves_room ? resources.spare_registers : -1;
    return true;
}

template <ggml_type type, int planes>
static bool launch(launch_queue & queue, product_desc & p, const product_desc * shared_expert, const decode_tiles & spec,
                   const int columns) {
    if (p.blocks % step_traits<type>::blocks != 0) {
        return false;
    }
    switch (max_tokens_for(p.tokens, p.blocks / step_traits<type>::blocks)) {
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
