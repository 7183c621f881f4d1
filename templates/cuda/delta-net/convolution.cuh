#pragma once

// The causal convolution over qkv, its SiLU and the norm of q and k. A lane takes four neighbouring channels, so a warp takes a head.

#include "../ptx/copy.cuh"
#include "layer.cuh"

namespace ggml_ternary::delta_net {

constexpr int LANE_CHANNELS = HEAD_SIZE / WARP_SIZE;

static_assert(LANE_CHANNELS == 4 && CONV_TAPS == 4, "a float4 holds a lane's channels, or the taps of one channel");

// The last three inputs of a lane's channels. The cache has each channel's three together.
struct conv_window {
    float4 oldest;
    float4 middle;
    float4 newest;

    static __device__ __forceinline__ conv_window load(const float * cached) {
        const float4 * from = (const float4 *) cached;
        const float4   a = from[0], b = from[1], c = from[2];
        return { { a.x, a.w, b.z, c.y }, { a.y, b.x, b.w, c.z }, { a.z, b.y, c.x, c.w } };
    }

    __device__ __forceinline__ void store(float * cached) const {
        float4 * to = (float4 *) cached;
        to[0]       = { oldest.x, middle.x, newest.x, oldest.y };
        to[1]       = { middle.y, newest.y, oldest.z, middle.z };
        to[2]       = { newest.z, oldest.w, middle.w, newest.w };
    }

    __device__ __forceinline__ void push(const float4 input) { *this = { middle, newest, input }; }
};

class convolution {
  public:
    // Reads only what no kernel writes, so it may come before the PDL wait.
    __device__ __forceinline__ convolution(const layer_desc & layer, const int sequence, const int channel)
        : layer(layer), sequence(sequence), channel(channel) {
#pragma unroll
        for (int i = 0; i < LANE_CHANNELS; ++i) {
            taps[i] = ((const float4 *) layer.conv_weights)[channel + i];
        }
        const state_cache & cache = layer.conv_cache;
        history = layer.conv_copies ? layer.conv_copies + int64_t(sequence) * cache.row_size : cache.row(cache.source_rows[sequence]);
        history += channel * CONV_HISTORY;
    }

    __device__ __forceinline__ void prefetch_history() const { prefetch_l2(history); }

    __device__ __forceinline__ float4 input(const int token) const {
        return *(const float4 *) (layer.qkv + (int64_t(sequence) * layer.tokens + token) * layer.qkv_stride + channel);
    }

    __device__ __forceinline__ conv_window window_before(const int token) const {
        if (token >= CONV_HISTORY) {
            return { input(token - 3), input(token - 2), input(token - 1) };
        }
        conv_window window = conv_window::load(history);
#pragma unroll 1
        for (int earlier = 0; earlier < token; ++earlier) {
            window.push(input(earlier));
        }
        return window;
    }

    // The result for the token whose input this is. The window moves on.
    __device__ __forceinline__ float4 apply(conv_window & window, const float4 input) const {
        const conv_window w = window;
        window.push(input);
        return { silu(dot(taps[0], { w.oldest.x, w.middle.x, w.newest.x, input.x })),
                 silu(dot(taps[1], { w.oldest.y, w.middle.y, w.newest.y, input.y })),
                 silu(dot(taps[2], { w.oldest.z, w.middle.z, w.newest.z, input.z })),
                 silu(dot(taps[3], { w.oldest.w, w.middle.w, w.newest.w, input.w })) };
    }

    // The whole warp calls this, with one head of q or k.
    __device__ __forceinline__ float4 normalize(const float4 values) const {
        return scaled(values, rsqrtf(warp_reduce_sum(dot(values, values)) + layer.norm_epsilon));
    }

    // Writes the window after this token to the cache, if that has a slot for it.
    __device__ __forceinline__ void keep(const conv_window & window, const int token) const {
        if (const int slot = layer.slot_after(token); slot < layer.conv_cache.slots) {
            window.store(layer.conv_cache.target(sequence, slot) + channel * CONV_HISTORY);
        }
    }

  private:
    const layer_desc & layer;
    const int          sequence;
    const int          channel;
    const float *      history;
    float4             taps[LANE_CHANNELS];

    static __device__ __forceinline__ float silu(const float x) { return x / (1.0f + expf(-x)); }
};

} // namespace ggml_ternary::delta_net
