#pragma once

// All of a chunk that needs no state: see chunk.cuh.
//
//     grid: x = chunk, y = key head, z = sequence
//
//                                      warps 0 to 3     warps 4 to 7
//     convolution, 8 tokens a warp     q                k
//     a block of 16 by 16 a warp       Q K^T            K K^T
//     jobs, dealt out to the warps     for each value head of the key head: its gates with `solve` and `attend`,
//                                      and the convolution of its v in four parts
//
//     shared memory: [q][k] in halves, [Q K^T][K K^T] in floats

#include "chunk.cuh"
#include "convolution.cuh"

namespace ggml_ternary::delta_net {

constexpr int HEAD_WARPS      = 4; // that share the convolution of one head
constexpr int PREPARE_WARPS   = 2 * HEAD_WARPS;
constexpr int PREPARE_THREADS = PREPARE_WARPS * WARP_SIZE;
constexpr int WARP_TOKENS     = CHUNK_TOKENS / HEAD_WARPS;

// A smaller decay counts as this one, which leaves less of the state than a float resolves.
// Without the limit, the sums of the logarithms would swamp the weak decays that follow a strong one.
constexpr float MIN_LOG_DECAY = -24.0f;

static_assert(HEAD_WARPS == CHUNK_FRAGMENTS * CHUNK_FRAGMENTS, "a warp for each block of a chunk's products");
static_assert(CHUNK_TOKENS == WARP_SIZE, "a lane for each token's gates, and for each column of the inverse");

struct prepare_memory {
    head_tile q_and_k[2];

    alignas(16) float products[2][CHUNK_TOKENS][CHUNK_TOKENS + 8]; // the padding spreads an accumulator over the banks
};

// Which chunk a CTA has.
struct chunk_place {
    int     sequence    = blockIdx.z;
    int     first_token = blockIdx.x * CHUNK_TOKENS;
    int64_t index       = blockIdx.z * gridDim.x + blockIdx.x; // in the buffers
};

// Returns what the rounding has left over.
static __device__ __forceinline__ float4 store_halves(half & to, const float4 values) {
    const half2 low = __floats2half2_rn(values.x, values.y), high = __floats2half2_rn(values.z, values.w);

    (uint2 &) to = { (const uint32_t &) low, (const uint32_t &) high };
    return { values.x - __low2float(low), values.y - __high2float(low), values.z - __low2float(high), values.w - __high2float(high) };
}

// Calls use(row of the chunk, result) for each token in one of the HEAD_WARPS parts of the chunk.
template <bool normalized, typename F>
static __device__ __forceinline__ void convolve_part(const convolution & conv, const chunk_buffers & buffers, const int part, const F use) {
    const int first_row = part * WARP_TOKENS;
    const int first     = chunk_place().first_token + first_row;
    const int last      = buffers.tokens - 1; // tokens beyond it repeat its loads

    if (first <= last && last < first + WARP_TOKENS) {
        conv.keep(conv.window_before(last + 1), last);
    }
    float4 inputs[WARP_TOKENS];
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; ++i) {
        inputs[i] = conv.input(min(first + i, last));
    }
    conv_window window = conv.window_before(min(first, last));
#pragma unroll
    for (int i = 0; i < WARP_TOKENS; ++i) {
        float4 result = conv.apply(window, inputs[i]);
        if constexpr (normalized) {
            result = conv.normalize(result);
        }
        use(first_row + i, first + i <= last ? result : float4{});
    }
}

// The lane has the gates of one token, and computes the column of that token.
static __device__ __forceinline__ void prepare_gates(const layer_desc & layer, const chunk_buffers & buffers, const prepare_memory & memory,
                                                     const int head) {
    const chunk_place     at;
    const gate_activation activation(layer, head);

    const int  lane   = fresh_lane(); // or its comparisons would be kept from head to head, in more registers than there are
    const bool exists = at.first_token + lane < buffers.tokens;

    float2 sums = {};
#pragma unroll 10
    for (int slice = 0; slice < layer.sums.slices; ++slice) {
        const float2 part = layer.sums.part(slice, head, at.sequence * layer.tokens + min(at.first_token + lane, buffers.tokens - 1));
        sums              = { sums.x + part.x, sums.y + part.y };
    }
    const float beta      = exists ? activation.beta(sums) : 0.0f;
    const float log_decay = warp_prefix_inclusive_sum(exists ? max_or_nan(activation.log_decay(sums), MIN_LOG_DECAY) : 0.0f);

    chunk_gates & gates    = buffers.gates[at.index * layer.value_heads + head];
    gates.from_start[lane] = expf(log_decay);
    gates.to_end[lane]     = expf(__shfl_sync(FULL_WARP, log_decay, WARP_SIZE - 1) - log_decay);

    // Forward substitution in floats, which stays accurate for repeated keys, where a sum of the matrix's powers does not.
    // The decays come in afterwards, since multiplying by D is a similarity transform.
    float inverse[CHUNK_TOKENS];
#pragma unroll
    for (int t = 0; t < CHUNK_TOKENS; ++t) {
        float sum = 0.0f;
#pragma unroll
        for (int s = 0; s < t; ++s) {
            sum = fmaf(memory.products[1][t][s], inverse[s], sum);
        }
        inverse[t] = (t == lane) - __shfl_sync(FULL_WARP, beta, t) * sum;

        const float exponent = __shfl_sync(FULL_WARP, log_decay, t) - log_decay;
        const float decay    = t >= lane ? expf(exponent) : 0.0f;

        gates.solve_and_attend.at(t, lane)                = decay * beta * inverse[t];
        gates.solve_and_attend.at(t, CHUNK_TOKENS + lane) = decay * memory.products[0][t][lane];
    }
}

// Has the PDL wait. Leaves the products in shared memory.
static __device__ __forceinline__ void prepare_keys(const layer_desc & layer, const chunk_buffers & buffers, prepare_memory & memory,
                                                    const int key_head) {
    const int    warp   = threadIdx.x / WARP_SIZE;
    const int    column = threadIdx.x % WARP_SIZE * LANE_CHANNELS;
    const int    is_k   = warp / HEAD_WARPS;
    chunk_keys & keys   = buffers.keys[chunk_place().index * layer.key_heads + key_head];

    const convolution conv(layer, chunk_place().sequence, (is_k ? layer.k_channel(key_head) : layer.q_channel(key_head)) + column);
    ggml_cuda_pdl_sync();

    convolve_part<true>(conv, buffers, warp % HEAD_WARPS, [&](const int row, float4 result) {
        result = scaled(result, is_k ? 1.0f : OUTPUT_SCALE);
        store_halves(memory.q_and_k[is_k].at(row, column), result);
        const float4 remainder = store_halves((is_k ? keys.k : keys.q).at(row, column), result);
        if (is_k) {
            store_halves(keys.k_remainder.at(row, column), remainder);
        }
    });
    __syncthreads();

    const int i = warp % HEAD_WARPS / CHUNK_FRAGMENTS;
    const int j = warp % CHUNK_FRAGMENTS;

    accumulator block;
#pragma unroll
    for (int depth = 0; depth < HEAD_FRAGMENTS; ++depth) {
        block.add_product(memory.q_and_k[is_k].left(i, depth), memory.q_and_k[1].right_transposed(j, depth));
    }
#pragma unroll
    for (int pair = 0; pair < accumulator::PAIRS; ++pair) {
        (float2 &) memory.products[is_k][i * FRAGMENT_SIZE + block.row(pair)][j * FRAGMENT_SIZE + block.column(pair)] = block.get(pair);
    }
    __syncthreads();
}

static __device__ __forceinline__ void prepare_values(const layer_desc & layer, const chunk_buffers & buffers, const int head,
                                                      const int part) {
    const int    column = fresh_lane() * LANE_CHANNELS;
    value_tile & values = buffers.values[(chunk_place().index * layer.value_heads + head) * CTAS_PER_HEAD + column / CTA_ROWS];

    const convolution conv(layer, chunk_place().sequence, layer.v_channel(head) + column);
    convolve_part<false>(conv, buffers, part,
                         [&](const int row, const float4 result) { store_halves(values.at(row, column % CTA_ROWS), result); });
}

__launch_bounds__(PREPARE_THREADS, 2)
static __global__ void ternary_delta_prepare(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT layer_desc layer,
                                             const chunk_buffers buffers) {
#ifdef AMPERE_MMA_AVAILABLE
    __shared__ prepare_memory memory;

    const int key_head = blockIdx.y;
    const int heads    = layer.value_heads / layer.key_heads;

    trigger();
    prepare_keys(layer, buffers, memory, key_head);

    // The gates take longest. They are dealt from the first warp up and the values from the last down, to even the work out.
    const int warp = warp_uniform(threadIdx.x / WARP_SIZE);
#pragma unroll 1
    for (int job = warp; job < heads; job += PREPARE_WARPS) {
        prepare_gates(layer, buffers, memory, key_head + job * layer.key_heads);
    }
#pragma unroll 1
    for (int job = PREPARE_WARPS - 1 - warp; job < heads * HEAD_WARPS; job += PREPARE_WARPS) {
        prepare_values(layer, buffers, key_head + job / HEAD_WARPS * layer.key_heads, job % HEAD_WARPS);
    }
#else
    GGML_UNUSED_VARS(trigger, layer, buffers);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::delta_net
