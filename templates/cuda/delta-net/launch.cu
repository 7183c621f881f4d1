// The launches of a delta net layer:
//
//     one sequence with a few tokens    ternary_delta_step
//     several sequences, long drafts    ternary_delta_gates, ternary_delta_step
//     prompts                           ternary_delta_gates, ternary_delta_prepare, ternary_delta_scan,
//                                       and ternary_delta_step for the last tokens if they need snapshots

#include "gates.cuh"
#include "heuristics.cuh"
#include "launch.cuh"
#include "prepare.cuh"
#include "scan.cuh"
#include "step.cuh"

#include <algorithm>

namespace ggml_ternary::delta_net {

static_assert(GATE_WIDTH_STEP % GATE_STEP == 0, "a slice of the gates' products is whole steps");

// The counters of ternary_delta_step, which must be zero before a launch and are so again after it.
// Launches in different streams may run at the same time, so each stream has a set.
constexpr int COUNTER_SETS     = 256;
constexpr int COUNTERS_PER_SET = 128;

static __device__ uint32_t read_counts[COUNTER_SETS][COUNTERS_PER_SET];

// Null once all sets are taken.
static uint32_t * find_read_counts(ggml_backend_cuda_context & ctx) {
    static std::mutex                mutex;
    static std::vector<cudaStream_t> owners[GGML_CUDA_MAX_DEVICES];
    static void *                    addresses[GGML_CUDA_MAX_DEVICES];

    const std::lock_guard<std::mutex> lock(mutex);
    if (!addresses[ctx.device]) {
        CUDA_CHECK(cudaGetSymbolAddress(&addresses[ctx.device], read_counts));
    }
    std::vector<cudaStream_t> & streams = owners[ctx.device];

    const size_t set = std::find(streams.begin(), streams.end(), ctx.stream()) - streams.begin();
    if (set == COUNTER_SETS) {
        return nullptr;
    }
    if (set == streams.size()) {
        streams.push_back(ctx.stream());
    }
    return (uint32_t *) addresses[ctx.device] + set * COUNTERS_PER_SET;
}

// Calls visit with a value of the type of the gates' weights.
template <typename F>
static void with_weight_type(const ggml_type type, const F visit) {
    switch (type) {
        case GGML_TYPE_F32: visit(float()); break;
        case GGML_TYPE_F16: visit(half()); break;
        default: visit(nv_bfloat16()); break;
    }
}

template <auto kernel, typename... Args>
static void launch(launch_queue & queue, const dim3 grid, const int threads, const size_t shared_bytes, const Args &... args) {
    allow_max_shared_memory<kernel>(queue.ctx.device);
    queue.launch(kernel, grid, threads, shared_bytes, args...);
}

static dim3 state_grid(const layer_desc & layer) {
    return dim3(layer.value_heads * CTAS_PER_HEAD, layer.sequences);
}

template <typename weight_t>
static void launch_step(launch_queue & queue, const layer_desc & layer, const step_range & range, const size_t weight_bytes = 0) {
    const dim3 grid = state_grid(layer);
    launch<ternary_delta_step<weight_t>>(queue, grid, STEP_THREADS, range.count * sizeof(step_token) + weight_bytes, layer, range);
}

static bool try_one_launch(launch_queue & queue, const layer_desc & layer) {
    const size_t weight_bytes = 2 * layer.products.width * ggml_type_size(layer.products.type);
    if (!suits_one_launch(layer) || 2 * layer.key_heads > COUNTERS_PER_SET ||
        layer.tokens * sizeof(step_token) + weight_bytes > queue.device().smpbo) {
        return false;
    }
    const step_range range = { 0, layer.tokens, layer.sequences, find_read_counts(queue.ctx) };
    if (!range.read_counts) {
        return false;
    }
    if (layer.products.width == 0) {
        launch_step<void>(queue, layer, range);
    } else {
        with_weight_type(layer.products.type, [&](auto weight) { launch_step<decltype(weight)>(queue, layer, range, weight_bytes); });
    }
    return true;
}

// Points the description at the sums and the copies that this launch makes.
static void launch_gates(launch_queue & queue, layer_desc & layer) {
    const int tiles  = ceil_div(layer.tokens * layer.sequences, GATE_TOKENS);
    const int slices = ceil_div(layer.products.width, GATE_SLICE);

    layer.conv_copies = queue.scratch<float>(size_t(layer.sequences) * layer.conv_cache.row_size);
    if (slices > 0) {
        gate_sums & sums  = layer.sums;
        sums.slices       = slices;
        sums.token_stride = 1;
        sums.head_stride  = tiles * GATE_TOKENS;
        sums.slice_stride = layer.value_heads * sums.head_stride;
        sums.beta         = queue.scratch<float>(size_t(slices) * sums.slice_stride);
        sums.alpha        = queue.scratch<float>(size_t(slices) * sums.slice_stride);
    }
    with_weight_type(layer.products.type, [&](auto weight) {
        const int ctas = tiles * slices + layer.sequences * COPY_CTAS;
        launch<ternary_delta_gates<decltype(weight)>>(queue, ctas, GATE_THREADS, 0, layer, tiles * slices);
    });
}

static void launch_chunks(launch_queue & queue, const layer_desc & layer, const int tokens) {
    chunk_buffers buffers = {};
    buffers.tokens        = tokens;
    buffers.chunks        = ceil_div(tokens, CHUNK_TOKENS);

    const size_t chunks = size_t(buffers.chunks) * layer.sequences;
    buffers.keys        = queue.scratch<chunk_keys>(chunks * layer.key_heads);
    buffers.gates       = queue.scratch<chunk_gates>(chunks * layer.value_heads);
    buffers.values      = queue.scratch<value_tile>(chunks * layer.value_heads * CTAS_PER_HEAD);

    launch<ternary_delta_prepare>(queue, dim3(buffers.chunks, layer.key_heads, layer.sequences), PREPARE_THREADS, 0, layer, buffers);

    const size_t shared_bytes = scan_shared_bytes(layer, sizeof(scan_memory), queue.device().nsm, queue.device().smpbo);
    launch<ternary_delta_scan>(queue, state_grid(layer), SCAN_THREADS, shared_bytes, layer, buffers);
}

bool launch_layer(launch_queue & queue, layer_desc layer) {
    const int        chunked = tokens_in_chunks(layer, queue.device().nsm);
    const step_range steps   = { chunked, layer.tokens - chunked, sequences_at_once(layer, queue.device().nsm), nullptr };
    if (steps.count * sizeof(step_token) > queue.device().smpbo) {
        return false;
    }
    if (try_one_launch(queue, layer)) {
        return true;
    }
    launch_gates(queue, layer);
    if (chunked > 0) {
        launch_chunks(queue, layer, chunked);
    }
    if (steps.count > 0) {
        launch_step<void>(queue, layer, steps);
    }
    return true;
}

} // namespace ggml_ternary::delta_net
