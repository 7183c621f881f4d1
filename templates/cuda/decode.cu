#include "decode.cuh"
#include "tiles.cuh"

// The spec is that of the code that runs, which is older than the GPU's if the build does not cover it.
static ternary_decode_tiles ternary_decode_tiles_for(const int cc) {
    const bool usable = ternary_get_decode_tiles(cc).warps > 0 && ampere_mma_available(cc);
    return usable ? ternary_get_decode_tiles(ggml_cuda_highest_compiled_arch(cc)) : ternary_decode_tiles{};
}

template <ggml_type type> static bool ternary_launch_decode(ggml_backend_cuda_context & ctx, ternary_product & p) {
    using format = ternary_format<type>;

    const auto &               device = ggml_cuda_info().devices[ctx.device];
    const ternary_decode_tiles spec   = ternary_decode_tiles_for(device.cc);

    // Every CUDA block reads and quantizes all of its channel's activations, which only pays while they are few.
    if (p.tokens > spec.max_tokens || int64_t(p.tokens)*p.blocks*format::weights > spec.max_activations || p.channels > device.nsm) {
        return false;
    }

    // One CUDA block may write its rows before another has read x.
    if (p.overwrites_x) {
        return false;
    }

    ternary_decode_layout l;
    l.tiles = p.number_tiles(TERNARY_DECODE_PAIRS);

    const int panel      = std::min(p.blocks, spec.warps);
    const int sms        = device.nsm/p.channels;
    const int tiles_each = (l.tiles + sms - 1)/sms;

    l.workers         = spec.warps;
    l.panel           = init_fastdiv_values(panel);
    l.teams           = std::min({ spec.warps/panel, TERNARY_DECODE_MAX_TOKENS/p.tokens, tiles_each });
    l.tokens          = init_fastdiv_values(p.tokens);
    l.rows            = TERNARY_SLOT_SUMS + l.teams*panel*p.tokens*TERNARY_DECODE_PAIRS*sizeof(float2);
    l.pitch           = ternary_row_pitch(panel*format::bytes);
    l.slot_bytes      = l.rows + l.teams*2*TERNARY_DECODE_PAIRS*l.pitch;
    l.slots_in_flight = spec.slots_in_flight;

    const int records_bytes = (p.blocks*p.tokens + 1)*ternary_record_bytes(format::weights);

    l.slots = std::min(spec.slots, (int(device.smpbo) - records_bytes)/l.slot_bytes);
    if (l.slots < 2) {
        return false;
    }

    // With over half of an SM's shared memory, two blocks of the grid cannot land on the same SM and halve its speed.
    const size_t shared_bytes = std::max<size_t>(l.slots*l.slot_bytes + records_bytes, device.smpbo/2 + 1024);

    CUDA_SET_SHARED_MEMORY_LIMIT((ternary_decode<type, true>), device.smpbo);
    CUDA_SET_SHARED_MEMORY_LIMIT((ternary_decode<type, false>), device.smpbo);

    const dim3 grid((l.tiles + tiles_each - 1)/tiles_each, p.channels);
    const dim3 threads((l.workers + TERNARY_DECODE_REDUCERS + TERNARY_DECODE_LOADERS)*WARP_SIZE);
    ggml_cuda_kernel_launch(p.tokens == 1 ? ternary_decode<type, true> : ternary_decode<type, false>,
        ggml_cuda_kernel_launch_params(grid, threads, shared_bytes, ctx.stream()), p, l);
    return true;
}

bool ternary_launch_decode(ggml_backend_cuda_context & ctx, ternary_product product) {
    return ternary_with_type(product.type, [&](const auto type) { return ternary_launch_decode<decltype(type)::value>(ctx, product); });
}
