#include "launch.cuh"
#include "kernel.cuh"
#include "../tiles.cuh"

#include <mutex>

namespace ggml_ternary {

constexpr int RESERVED_BYTES      = 1024; // of an SM's shared memory, by the driver, for each CUDA block
constexpr int DECODE_ENOUGH_SLOTS = 3;    // one being read, one on its way, and one to spare
constexpr int DECODE_MAX_GROUPS   = 4;
constexpr int DECODE_TILE_WEIGHTS = 4096; // in each row of the tiles that the spec counts

// Forms the teams, and shares out the rows of one channel so that each CUDA block has those of one matrix.
static void decode_share_out(product_desc & p, decode_layout & l, const int sms, const int max_teams) {
    int tiles = ceil_div(p.number_tiles(DECODE_PAIRS), sms); // for each CUDA block
    while (p.number_tiles(tiles * DECODE_PAIRS) > sms) {
        ++tiles;
    }

    // As few teams as need no more steps.
    const int steps = ceil_div(tiles, max_teams);

    l.slot_pairs = ceil_div(tiles, steps) * DECODE_PAIRS;
    l.shares     = init_fastdiv_values(p.number_tiles(steps * l.slot_pairs));
    for (int i = 0; i < p.matrix_count; ++i) {
        const int slots  = ceil_div(p.pairs_of(p.matrices[i]), l.slot_pairs);
        const int shares = ceil_div(slots, steps);

        l.matrices[i] = { shares * l.slot_pairs, slots / shares, slots % shares };
    }
}

// With long rows, a last round of tiles that leaves SMs idle is costly. If there are enough of those, two SMs copy each of its
// tiles, and each multiplies one side.
static void decode_halve_last_tiles(const product_desc & p, decode_layout & l, const int sms, const int channels) {
    const int tiles = ceil_div(p.pairs_of(p.matrices[0]), DECODE_PAIRS);
    const int rest  = tiles % sms;

    const bool is_single = channels == 1 && p.matrix_count == 1 && !p.gate;
    if (is_single && p.blocks > DECODE_WORKERS && tiles > sms && rest > 0 && 2 * rest <= sms) {
        l.shares       = init_fastdiv_values(sms);
        l.matrices[0]  = { sms * DECODE_PAIRS, tiles / sms, 0 };
        l.halved_tiles = rest;
    }
}

// Fits the ring of weights into so many bytes. Bulk copies are cheaper if they are longer, as far as enough slots remain.
static void decode_lay_out_ring(const product_desc & p, decode_layout & l, const decode_tiles & spec,
                                        const int block_bytes, const int bytes) {
    // With more panels in a row than slots in the ring, one more slot is worth more than longer copies.
    const int enough = DECODE_ENOUGH_SLOTS + (p.blocks > DECODE_ENOUGH_SLOTS * DECODE_WORKERS);

    int panels = l.bulk_copies ? std::max(spec.copy_bytes / (DECODE_WORKERS * block_bytes), 1) : 1;
    do {
        l.slot_blocks = std::min(p.blocks, panels * DECODE_WORKERS);
        l.pitch       = row_pitch(l.slot_blocks * block_bytes);
        l.slot_bytes  = SLOT_CONTENTS + 2 * l.slot_pairs * l.pitch;
        l.slots       = std::min(spec.slots, bytes / l.slot_bytes);
    } while (l.slots < enough && --panels > 0);
}

// Whether any row of a slot may start or end between two chunks.
static bool is_skewed(const product_desc & p, const int block_bytes) {
    uint64_t bits = p.row_bytes | p.blocks * block_bytes | p.weight_strides[0] | p.weight_strides[1] | uintptr_t(p.gate);
    for (const matrix_desc & matrix : p.matrices) {
        bits |= uintptr_t(matrix.weights);
    }
    return bits % CP_ASYNC_BYTES != 0;
}

// Sets the kernel up, and tells whether the registers of the code that the driver has loaded allow two CUDA blocks on an SM.
template <ggml_type type, int max_tokens, bool halves>
static bool decode_fits_twice(const int device) {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            blocks[GGML_CUDA_MAX_DEVICES];
    std::call_once(asked[device], [&] {
        constexpr auto kernel = ternary_decode<type, max_tokens, halves>;
        allow_max_shared_memory<kernel>(device);
        CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[device], kernel, decode_shape<max_tokens>::threads, 0));
    });
    return blocks[device] >= 2;
}

template <ggml_type type, int max_tokens>
static bool launch_decode(launch_queue & queue, product_desc & p, const product_desc * shared_expert,
                                  const int columns) {
    using format = format_traits<type>;
    using shape  = decode_shape<max_tokens>;

    const auto &               device   = queue.device();
    const decode_tiles spec     = get_decode_tiles(loaded_arch());
    const int                  channels = p.channels + (shared_expert ? 1 : 0);

    // Every CUDA block reads and quantizes all activations of its channel, which only pays while they are few.
    // And one block may write its rows before another has read them, if they overlap.
    const int64_t activations = int64_t(p.tokens) * p.blocks * format::weights;
    if (p.tokens > spec.max_tokens || activations > spec.max_activations || channels > device.nsm / p.matrix_count || p.overwrites_x) {
        return false;
    }

    // Each id reads its expert's weights anew, where the prefill kernel reads them once for all.
    if (p.ids && p.channels > spec.max_ids_per_expert * p.experts) {
        return false;
    }

    decode_layout l = {};

    const int panel = std::min(p.blocks, DECODE_WORKERS);
    decode_share_out(p, l, device.nsm / channels, std::min(DECODE_WORKERS / panel, shape::max_sums / p.tokens));
    decode_halve_last_tiles(p, l, device.nsm, channels);

    // Bulk copies and launches that start early both came with Hopper.
    const bool modern = loaded_arch() >= GGML_CUDA_CC_HOPPER;
    const int  teams  = l.slot_pairs / DECODE_PAIRS;

    l.panel           = init_fastdiv_values(panel);
    l.tokens          = init_fastdiv_values(p.tokens);
    l.columns         = columns;
    l.finishers       = l.slot_pairs * p.tokens;
    l.sums_slot_bytes = SLOT_CONTENTS + teams * p.tokens * SUMS_TOKEN_BYTES;
    l.bulk_copies     = modern && teams == 1;
    l.skewed          = is_skewed(p, format::bytes) || (shared_expert && is_skewed(*shared_expert, format::bytes));
    l.guess_expert    = modern && p.ids && queue.previous.is_product;
    l.await_ids       = p.ids && !queue.previous.is_product;

    const int fixed_bytes =
        DECODE_SUMS_SLOTS * l.sums_slot_bytes + teams * p.blocks * p.tokens * record_bytes(format::weights);

    // Two CUDA blocks of one launch must not land on the same SM, or it takes twice as long. So a block claims over half of the
    // SM's shared memory, unless the previous launch already holds each SM. Then it takes the rest, and has set itself up and
    // loaded its first slots by the time that launch ends.
    const int over_half = device.smpbo / 2 + RESERVED_BYTES;
    const int the_rest  = device.smpbo - over_half - RESERVED_BYTES;

    decode_lay_out_ring(p, l, spec, format::bytes, the_rest - fixed_bytes);
    const bool fits_twice  = l.halved_tiles ? decode_fits_twice<type, max_tokens, true>(queue.ctx.device)
                                            : decode_fits_twice<type, max_tokens, false>(queue.ctx.device);
    const bool leaves_room = fits_twice && modern && l.slots >= DECODE_ENOUGH_SLOTS;
    const bool follows     = leaves_room && queue.previous.leaves_room;
    if (!leaves_room) {
        decode_lay_out_ring(p, l, spec, format::bytes, device.smpbo - fixed_bytes);
    }
    if (l.slots < 2) {
        return false;
    }

    // Many activations take half of what may be in flight.
    const int  slot_weights = teams * p.blocks * format::weights / ceil_div(p.blocks, l.slot_blocks);
    const auto own_slots    = [&](const int slots) {
        return std::clamp((slots * DECODE_TILE_WEIGHTS + slot_weights / 2) / slot_weights, 1, l.slots);
    };

    l.slots_in_flight = own_slots(shape::is_small ? spec.slots_in_flight : spec.slots_in_flight / 2);
    l.early_slots     = follows ? own_slots(spec.early_slots) : l.slots;
    if (p.ids || !p.constant_weights) {
        l.early_slots = l.guess_expert && p.constant_weights ? 1 : 0;
    }

    decode_products both = { { p, shared_expert ? *shared_expert : p }, shared_expert ? l.shares.z * p.channels : UINT32_MAX };
    both.products[1].number_tiles(DECODE_PAIRS);

    const int blocks       = leaves_room ? device.nsm : l.shares.z * channels;
    const int shared_bytes = std::max(fixed_bytes + l.slots * l.slot_bytes, follows ? 0 : over_half);
    queue.launch(l.halved_tiles ? ternary_decode<type, max_tokens, true> : ternary_decode<type, max_tokens, false>, blocks, shape::threads, shared_bytes, both, l);
    queue.previous = { true, leaves_room };
    return true;
}

// A small matrix takes a larger batch as several groups of tokens. Each has its own SMs and decodes the matrix anew, which is
// still quicker than the prefill kernel's three launches.
static void decode_regroup(product_desc & p, const decode_tiles & spec, const int sms) {
    if (spec.max_tokens < 2 || p.tokens <= spec.max_tokens || p.tokens > DECODE_MAX_GROUPS * spec.max_tokens || p.channels > 1) {
        return;
    }
    const int     groups  = ceil_div(p.tokens, spec.max_tokens);
    const int     tokens  = ceil_div(p.tokens, groups);
    const int64_t weights = p.blocks * ggml_blck_size(p.type);
    const int     tiles   = ceil_div(p.number_tiles(DECODE_PAIRS), std::max(sms / groups, 1));
    if (tiles * weights > spec.max_regrouped_tiles * DECODE_TILE_WEIGHTS ||
        tokens * weights > spec.max_activations / DECODE_MAX_GROUPS) {
        return;
    }
    p.tokens       = tokens;
    p.channels     = groups;
    p.ne2          = init_fastdiv_values(groups);
    p.broadcast[0] = p.ne2;
    p.x_strides[0] = tokens * p.token_stride;
}

bool launch_decode(launch_queue & queue, product_desc product, const product_desc * shared_expert) {
    if (product.transform.is_present()) {
        return false;
    }
    const int columns = product.tokens * product.channels;
    decode_regroup(product, get_decode_tiles(loaded_arch()), queue.device().nsm);

    return with_type(product.type, [&](const auto constant) {
        constexpr ggml_type type = decltype(constant)::value;
        if (product.tokens == 1) {
            return launch_decode<type, 1>(queue, product, shared_expert, columns);
        }

        // Short rows need teams, and so more finishing threads.
        const int teams = std::max(DECODE_WORKERS / product.blocks, 1);
        return teams * product.tokens <= DECODE_FEW_TOKENS
                   ? launch_decode<type, DECODE_FEW_TOKENS>(queue, product, nullptr, columns)
                   : launch_decode<type, 8>(queue, product, nullptr, columns);
    });
}

} // namespace ggml_ternary
