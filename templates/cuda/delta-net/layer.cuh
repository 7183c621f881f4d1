#pragma once

// A gated delta net layer as its kernels see it. For each token and each value head, with S the head's state:
//
//     q, k, v = SiLU(convolution of the last four rows of qkv); q and k are then scaled to length 1
//     beta    = sigmoid(w_beta . x)
//     decay   = exp(rate * softplus(w_alpha . x + bias))
//     S       = decay * S;  S += beta * (v - S k) k^T;  out = S q / sqrt(HEAD_SIZE)
//
// Value head h takes the q and k of key head h % key_heads. The rows of S do not depend on each other, so CTAs can share a head.

#include "../launch.cuh"
#include "../ptx/warp.cuh"

namespace ggml_ternary::delta_net {

constexpr int   HEAD_SIZE     = 128;
constexpr int   STATE_SIZE    = HEAD_SIZE * HEAD_SIZE;
constexpr float OUTPUT_SCALE  = 0.08838834764831845f; // 1 / sqrt(HEAD_SIZE)
constexpr int   CONV_TAPS     = 4;
constexpr int   CONV_HISTORY  = CONV_TAPS - 1;
constexpr int   CTAS_PER_HEAD = 2; // of the kernels that hold the state
constexpr int   CTA_ROWS      = HEAD_SIZE / CTAS_PER_HEAD;
constexpr int   LINE_FLOATS   = 32; // in a line of L2

constexpr int NO_ROW = -1;

// One of llama.cpp's two recurrent caches. A sequence starts from any row. Its last state goes to slot 0, and the states
// of one token earlier, two tokens earlier and so on go to the further slots, from which a rejected draft is rolled back.
struct state_cache {
    float *         data;
    const int32_t * source_rows; // for each sequence; the host writes these, so a kernel may read them before its PDL wait
    int             row_size;    // in floats
    int             first_row;   // of sequence 0 in slot 0
    int             slot_rows;   // from one slot to the next
    int             slots;       // that this batch writes
    int             zero_row;    // counts as zeros whatever it holds, for new sequences; or NO_ROW

    __device__ __forceinline__ float * row(const int index) const { return data + int64_t(index) * row_size; }

    __device__ __forceinline__ float * target(const int sequence, const int slot) const {
        return row(first_row + slot * slot_rows + sequence);
    }

    // Whether a sequence cannot read its row where it lies: that counts as zeros, or another sequence of the batch is stored to it,
    // as after a fork or a swap of cells.
    __device__ __forceinline__ bool needs_copy(const int source_row, const int sequence, const int sequences) const {
        if (source_row == zero_row || sequences == 1) {
            return source_row == zero_row;
        }
        const int offset = source_row - first_row;
        const int writer = offset % slot_rows;
        return offset >= 0 && offset / slot_rows < slots && writer < sequences && writer != sequence;
    }
};

// The products that give beta and the decay, one row of weights for each value head.
struct gate_products {
    const float * x;
    const char *  beta_weights;
    const char *  alpha_weights;
    ggml_type     type;
    int           width; // zero if the graph computes these products itself
};

// The results of those products, each in `slices` parts that are still to be added.
struct gate_sums {
    const float * beta;
    const float * alpha;
    int           slices;
    int           slice_stride;
    int           head_stride;
    int           token_stride;

    // x is for beta and y for alpha. The token counts through all sequences.
    __device__ __forceinline__ float2 part(const int slice, const int head, const int token) const {
        const int64_t index = int64_t(slice) * slice_stride + int64_t(head) * head_stride + int64_t(token) * token_stride;
        return { beta[index], alpha[index] };
    }
};

struct layer_desc {
    int key_heads;
    int value_heads;
    int tokens; // of each sequence
    int sequences;

    const float * qkv;        // a row for each token: the q of all key heads, their k, and the v of all value heads
    int           qkv_stride; // in floats
    const float * conv_weights;
    float         norm_epsilon; // is added to the sum of the squares of a head of q or k

    gate_products products;
    gate_sums     sums;
    const float * alpha_bias;
    const float * decay_rate;

    state_cache conv_cache;
    state_cache delta_cache;

    // ternary_delta_gates copies rows of the caches here, so that later launches may overwrite the caches in any order.
    float * conv_copies;  // of all sequences; null if that kernel does not run
    float * delta_copies; // of the sequences that need a copy

    float * out; // [sequence][token][value head][HEAD_SIZE]

    __device__ __forceinline__ int q_channel(const int key_head) const { return key_head * HEAD_SIZE; }

    __device__ __forceinline__ int k_channel(const int key_head) const { return (key_heads + key_head) * HEAD_SIZE; }

    __device__ __forceinline__ int v_channel(const int head) const { return (2 * key_heads + head) * HEAD_SIZE; }

    // The slot for the states after this token. It is kept if it is less than a cache's `slots`.
    __device__ __forceinline__ int slot_after(const int token) const { return tokens - 1 - token; }

    // Where the sequence's state lies before its first token.
    __device__ __forceinline__ const float * initial_state(const int sequence) const {
        const int row = delta_cache.source_rows[sequence];
        return delta_cache.needs_copy(row, sequence, sequences) ? delta_copies + int64_t(sequence) * delta_cache.row_size
                                                                : delta_cache.row(row);
    }

    __device__ __forceinline__ float * output(const int sequence, const int token, const int head) const {
        return out + ((int64_t(sequence) * tokens + token) * value_heads + head) * HEAD_SIZE;
    }
};

// The activations of one head's gates.
struct gate_activation {
    float bias;
    float rate;

    __device__ __forceinline__ gate_activation(const layer_desc & layer, const int head)
        : bias(layer.alpha_bias[head]), rate(layer.decay_rate[head]) {}

    __device__ __forceinline__ float beta(const float2 sums) const { return 1.0f / (1.0f + expf(-sums.x)); }

    __device__ __forceinline__ float log_decay(const float2 sums) const {
        const float alpha = sums.y + bias;
        return rate * (fmaxf(alpha, 0.0f) + log1pf(expf(-fabsf(alpha))));
    }
};

static __device__ __forceinline__ float dot(const float4 a, const float4 b, const float sum = 0.0f) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

static __device__ __forceinline__ float4 scaled(const float4 a, const float factor) {
    return { a.x * factor, a.y * factor, a.z * factor, a.w * factor };
}

// Four neighbouring weights of a gate. They are kept as words, since the compiler would give each 16-bit value a register.
template <typename weight_t>
struct four_weights {
    std::conditional_t<sizeof(weight_t) == sizeof(float), float4, uint2> words;

    __device__ __forceinline__ float4 to_floats() const {
        if constexpr (std::is_same_v<weight_t, float>) {
            return words;
        } else if constexpr (std::is_same_v<weight_t, half>) {
            const float2 low = __half22float2((const half2 &) words.x), high = __half22float2((const half2 &) words.y);
            return { low.x, low.y, high.x, high.y };
        } else { // a bfloat16 is the upper half of a float
            constexpr uint32_t UPPER = 0xFFFF0000;
            return { __uint_as_float(words.x << 16), __uint_as_float(words.x & UPPER), __uint_as_float(words.y << 16),
                     __uint_as_float(words.y & UPPER) };
        }
    }
};

} // namespace ggml_ternary::delta_net
