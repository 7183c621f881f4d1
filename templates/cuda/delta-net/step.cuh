#pragma once

// The delta rule token by token, in floats, for generation and for drafts. A CTA holds half of one head's state in registers:
//
//     grid: x = value head * 2 + half, y = sequence
//
//     state warps 0 to 7                                          convolution warps 8 (q), 9 (k) and 10 (v)
//     ------------------------------------------------------      ------------------------------------------
//     copy the gates' weights, bring the state into L2            load the taps
//     - - - - - - - - - - - - - - - - - - - - - PDL wait - - - - - - - - - - - - - - - - - - - - - - - - - -
//     load x and the state, multiply x by the weights             convolution, SiLU and norm of each token
//     - - - - - - - - - - - - - barrier, at which only the state warps wait - - - - - - - - - - - - - - - -
//     for each token: update 8 rows, write out and snapshots      write the convolution's cache
//
//     a state warp's rows:   lanes 0-7: rows 0, 4 | lanes 8-15: rows 1, 5 | ...   lane i of 8: columns 4i to 4i + 3 of each 32
//     shared memory:         [step_token for each token][beta's weights][alpha's weights]
//
// A thread reads its part of the state before it writes it, so the state may be updated in place. The convolution's cache for q and k
// is read by all CTAs of a key head. Unless an earlier launch has copied it, they count their reads, and the last one writes it.

#include "convolution.cuh"
#include "step-gates.cuh"

namespace ggml_ternary::delta_net {

static __device__ __forceinline__ void convolve_tokens(const layer_desc & layer, const step_range & range, step_token * tokens) {
    const step_place at;

    const bool is_q     = at.warp == STATE_WARPS;
    const bool is_v     = at.warp == STATE_WARPS + 2;
    const int  key_head = at.head % layer.key_heads;
    const int  first    = is_v ? layer.v_channel(at.head) + at.first_row : is_q ? layer.q_channel(key_head) : layer.k_channel(key_head);
    const int  own      = at.lane % (is_v ? CTA_ROWS / LANE_CHANNELS : WARP_SIZE); // the spare lanes of v repeat the others' loads

    const convolution conv(layer, at.sequence, first + own * LANE_CHANNELS);
    conv.prefetch_history();
    ggml_cuda_pdl_sync();

    const float4      first_input = conv.input(range.first);
    const conv_window initial     = conv.window_before(range.first);

    conv_window window = initial;
    float4      input  = first_input;
#pragma unroll 1
    for (int t = 0; t < range.count; ++t) {
        const float4 next   = t + 1 < range.count ? conv.input(range.first + t + 1) : input;
        const float4 result = conv.apply(window, input);
        if (!is_v) {
            (is_q ? tokens[t].q : tokens[t].k)[own] = conv.normalize(result);
        } else if (own == at.lane) {
            ((float4 *) tokens[t].v)[own] = result;
        }
        input = next;
    }
    barrier_arrive(TOKENS_BARRIER, STEP_THREADS);

    bool writes = is_v ? own == at.lane : at.head == key_head && at.first_row == 0;
    if (range.read_counts && !is_v) {
        // The results above depend on every value that was read from the cache. So those loads have returned, and need no fence.
        const uint32_t last  = gridDim.x / layer.key_heads - 1;
        const uint32_t order = at.lane == 0 ? atomicInc(range.read_counts + first / HEAD_SIZE, last) : 0;
        writes               = warp_uniform(order) == last;
    }
    if (writes) {
        window = initial;
#pragma unroll 1
        for (int t = 0; t < range.count; ++t) {
            window.push(t == 0 ? first_input : conv.input(range.first + t));
            conv.keep(window, range.first + t);
        }
    }
}

// A thread's part of the state.
struct state_rows {
    float4 values[LANE_ROWS][LANE_VECTORS];

    static __device__ __forceinline__ int row(const step_place & at, const int i) {
        return (at.warp * LANE_ROWS + i) * ROW_GROUPS + at.lane / ROW_LANES;
    }

    static __device__ __forceinline__ int vector(const step_place & at, const int j) { return j * ROW_LANES + at.lane % ROW_LANES; }

    template <typename F>
    __device__ __forceinline__ void for_each(const F visit) {
#pragma unroll
        for (int j = 0; j < LANE_VECTORS; ++j) {
#pragma unroll
            for (int i = 0; i < LANE_ROWS; ++i) {
                visit(values[i][j], i, j);
            }
        }
    }

    // A state is not needed again before the next token, so it should be the first to leave L2.
    __device__ __forceinline__ void load(const step_place & at, const float * rows) {
        for_each(
            [&](float4 & s, const int i, const int j) { s = __ldcs((const float4 *) (rows + row(at, i) * HEAD_SIZE) + vector(at, j)); });
    }

    __device__ __forceinline__ void store(const step_place & at, float * rows) {
        for_each([&](float4 & s, const int i, const int j) { __stcs((float4 *) (rows + row(at, i) * HEAD_SIZE) + vector(at, j), s); });
    }

    // Each row's product with a vector, in all lanes of the row.
    __device__ __forceinline__ void multiply(const step_place & at, const float4 * operand, float (&sums)[LANE_ROWS]) {
        for_each([&](float4 & s, const int i, const int j) { sums[i] = dot(s, operand[vector(at, j)], j == 0 ? 0.0f : sums[i]); });
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            sums[i] = warp_reduce_sum<ROW_LANES>(sums[i]);
        }
    }

    __device__ __forceinline__ void update(const step_place & at, const step_token & token, const float beta, const float decay) {
        float deltas[LANE_ROWS];
        multiply(at, token.k, deltas);
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            deltas[i] = beta * (token.v[row(at, i)] - decay * deltas[i]);
        }
        for_each([&](float4 & s, const int i, const int j) {
            const float4 k = token.k[vector(at, j)];
            const float  d = deltas[i];
            s              = { fmaf(d, k.x, decay * s.x), fmaf(d, k.y, decay * s.y), fmaf(d, k.z, decay * s.z), fmaf(d, k.w, decay * s.w) };
        });
    }
};

// Loads each sector of the CTA's rows and drops it. After the PDL wait they then arrive sooner than after a prefetch.
// Without PDL there is no time to gain.
static __device__ __forceinline__ void bring_near([[maybe_unused]] const float * rows) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    constexpr int SECTOR_FLOATS = 8;
#pragma unroll
    for (int first = 0; first < CTA_ROWS * HEAD_SIZE; first += STATE_THREADS * SECTOR_FLOATS) {
        load_and_drop(rows + first + threadIdx.x * SECTOR_FLOATS);
    }
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

template <typename weight_t>
static __device__ __forceinline__ void advance_state(const layer_desc & layer, const step_range & range, step_token * tokens) {
    constexpr bool has_products = !std::is_void_v<weight_t>;

    const step_place      at;
    const gate_activation activation(layer, at.head);
    const state_cache &   cache = layer.delta_cache;

    const int     offset = at.head * STATE_SIZE + at.first_row * HEAD_SIZE;
    const float * source = (range.first == 0 ? layer.initial_state(at.sequence) : cache.target(at.sequence, range.count)) + offset;
    if constexpr (has_products) {
        bring_near(source);
    } else {
        prefetch_l2(source + threadIdx.x * LINE_FLOATS);
        if (const int later = at.sequence + range.sequences_at_once; later < layer.sequences) {
            prefetch_l2(cache.row(cache.source_rows[later]) + offset + threadIdx.x * LINE_FLOATS);
        }
    }

    state_rows state;
    if constexpr (has_products) {
        stage_gate_weights<weight_t>(layer.products, at.head, tokens + range.count);
        ggml_cuda_pdl_sync();
        multiply_gates<weight_t>(layer.products, range.count, tokens, [&] { state.load(at, source); });
    } else {
        ggml_cuda_pdl_sync();
        state.load(at, source);
        add_gates(layer, range, activation, tokens);
    }
    barrier_sync(TOKENS_BARRIER, STEP_THREADS);

#pragma unroll 1
    for (int t = 0; t < range.count; ++t) {
        float2 gates = tokens[t].gates[0];
        if constexpr (has_products) {
#pragma unroll
            for (int warp = 1; warp < STATE_WARPS; ++warp) {
                gates = { gates.x + tokens[t].gates[warp].x, gates.y + tokens[t].gates[warp].y };
            }
            gates = { activation.beta(gates), expf(activation.log_decay(gates)) };
        }
        state.update(at, tokens[t], gates.x, gates.y);
        if (const int slot = layer.slot_after(range.first + t); slot < cache.slots) {
            state.store(at, cache.target(at.sequence, slot) + offset);
        }

        float results[LANE_ROWS];
        state.multiply(at, tokens[t].q, results);
        if (at.lane % ROW_LANES == 0) {
            float * out = layer.output(at.sequence, range.first + t, at.head) + at.first_row;
#pragma unroll
            for (int i = 0; i < LANE_ROWS; ++i) {
                out[state_rows::row(at, i)] = results[i] * OUTPUT_SCALE;
            }
        }
    }
}

// With a weight_t, the kernel computes the gates' products itself, for one sequence. With void it takes layer.sums.
// The range ends with the sequence's last token.
template <typename weight_t>
__launch_bounds__(STEP_LAUNCH_BOUND)
static __global__ void ternary_delta_step(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT layer_desc layer, const step_range range) {
#ifdef AMPERE_MMA_AVAILABLE
    extern __shared__ float4 step_memory[];

    trigger();
    if (threadIdx.x < STATE_THREADS) {
        advance_state<weight_t>(layer, range, (step_token *) step_memory);
    } else {
        convolve_tokens(layer, range, (step_token *) step_memory);
    }
#else
    GGML_UNUSED_VARS(trigger, layer, range);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::delta_net
