#include "decode.cuh"
#include "tiles.cuh"

#include <mutex>

static int ternary_ceil_div(const int a, const int b) {
    return (a + b - 1) / b;
}

// The spec is that of the code that runs, which is older than the GPU's if the build does not cover it.
static ternary_decode_tiles ternary_decode_tiles_for(const int cc) {
    const bool usable = ternary_get_decode_tiles(cc).slots > 0 && ampere_mma_available(cc);
    return usable ? ternary_get_decode_tiles(ggml_cuda_highest_compiled_arch(cc)) : ternary_decode_tiles{};
}

// Shares out the rows of one channel, a matrix for each CUDA block. Returns the most tiles that a share has.
static int ternary_decode_share_out(ternary_product & p, ternary_decode_layout & l, const int sms) {
    int tiles = ternary_ceil_div(p.number_tiles(TERNARY_DECODE_PAIRS), sms);
    while (p.number_tiles(tiles * TERNARY_DECODE_PAIRS) > sms) {
        ++tiles;
    }

    int spare_sms = sms - p.number_tiles(tiles * TERNARY_DECODE_PAIRS);

    l.shares = init_fastdiv_values(p.number_parts([&](const ternary_matrix & matrix) {
        const int pairs  = p.pairs_of(matrix);
        const int needed = ternary_ceil_div(pairs, tiles * TERNARY_DECODE_PAIRS);
        const int shares = std::min(needed + spare_sms, pairs);

        spare_sms -= shares - needed;

        l.share_pairs[&matrix - p.matrices]   = pairs / shares;
        l.larger_shares[&matrix - p.matrices] = pairs % shares;
        return shares;
    }));
    return tiles;
}

// Lays out shared memory, all but the number of slots. Returns the bytes that are not slots.
template <ggml_type type>
static int ternary_decode_lay_out(const ternary_product & p, ternary_decode_layout & l, const ternary_decode_tiles & spec,
                                  const int tiles) {
    using format = ternary_format<type>;

    const int panel       = std::min(p.blocks, TERNARY_DECODE_WORKERS);
    const int most_tiles  = std::max(spec.round_sums / p.tokens, 1); // in a round
    const int teams       = std::min({ TERNARY_DECODE_WORKERS / panel, tiles, most_tiles });
    const int round_slots = std::min({ ternary_ceil_div(tiles, teams), most_tiles / teams, spec.round_slots });

    l.panel         = init_fastdiv_values(panel);
    l.tokens        = init_fastdiv_values(p.tokens);
    l.slot_pairs    = teams * TERNARY_DECODE_PAIRS;
    l.round_pairs   = round_slots * l.slot_pairs;
    l.pitch         = ternary_row_pitch(panel * format::bytes);
    l.slot_bytes    = TERNARY_SLOT_ROWS + 2 * l.slot_pairs * l.pitch;
    l.records_bytes = (p.blocks * p.tokens + 1) * ternary_record_bytes(format::weights);
    l.sums_bytes    = l.round_pairs * p.tokens * TERNARY_SUMS_PITCH;

    return l.records_bytes + (tiles > round_slots * teams ? 2 : 1) * l.sums_bytes;
}

template <ggml_type type, bool one_token>
static bool ternary_launch_decode(ggml_backend_cuda_context & ctx, ternary_product & p) {
    const auto &               device = ggml_cuda_info().devices[ctx.device];
    const ternary_decode_tiles spec   = ternary_decode_tiles_for(device.cc);

    // Every CUDA block reads and quantizes all activations of its channel, which only pays while they are few.
    // And one block may write its rows before another has read them, if they overlap.
    const int64_t activations = int64_t(p.tokens) * p.blocks * ternary_format<type>::weights;
    if (p.tokens > spec.max_tokens || activations > spec.max_activations || p.channels > device.nsm / p.matrix_count || p.overwrites_x) {
        return false;
    }

    // Each id reads its expert's weights anew, where the prefill kernel reads them once for all.
    if (p.ids && p.channels > spec.max_ids_per_expert * p.experts) {
        return false;
    }

    ternary_decode_layout l = {};

    const int tiles       = ternary_decode_share_out(p, l, device.nsm / p.channels);
    const int fixed_bytes = ternary_decode_lay_out<type>(p, l, spec, tiles);

    // Two CUDA blocks of one launch must not land on the same SM, or it takes twice as long. So a block claims over half of the
    // SM's shared memory, unless the previous launch already holds each SM. Then it takes the rest, and has set itself up by the
    // time that launch ends. It loads little until then, which would slow that launch down.
    constexpr int reserved_bytes = 1024; // by the driver, for each block

    const int  over_half   = device.smpbo / 2 + reserved_bytes;
    const int  the_rest    = device.smpbo - over_half - reserved_bytes;
    const bool leaves_room = one_token && fixed_bytes + 2 * spec.slots_in_flight * l.slot_bytes <= the_rest;
    const bool follows     = leaves_room && p.follows_decode;

    l.slots           = std::min(spec.slots, ((leaves_room ? the_rest : int(device.smpbo)) - fixed_bytes) / l.slot_bytes);
    l.slots_in_flight = spec.slots_in_flight;
    l.early_slots     = follows ? 1 : l.slots;
    if (l.slots < 2) {
        return false;
    }
    const int shared_bytes = std::max(fixed_bytes + l.slots * l.slot_bytes, follows ? 0 : over_half);

    constexpr auto kernel = ternary_decode<type, one_token>;

    static std::once_flag configured[GGML_CUDA_MAX_DEVICES];
    std::call_once(configured[ctx.device], [&] {
        CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device.smpbo));
        CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
    });
    ggml_cuda_kernel_launch(kernel, ggml_cuda_kernel_launch_params(device.nsm, TERNARY_DECODE_THREADS, shared_bytes, ctx.stream()), p, l);
    return true;
}

bool ternary_launch_decode(ggml_backend_cuda_context & ctx, ternary_product product) {
    return ternary_with_type(product.type, [&](const auto constant) {
        constexpr ggml_type type = decltype(constant)::value;
        return product.tokens == 1 ? ternary_launch_decode<type, true>(ctx, product) : ternary_launch_decode<type, false>(ctx, product);
    });
}
