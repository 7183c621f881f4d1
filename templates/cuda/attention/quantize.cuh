#pragma once

// What a head undergoes for a quantized cache: llama.cpp's Hadamard transform, which spreads outliers, and the rounding.
// Here lane i holds values 2 * i and 2 * i + 1 of each span, so half a warp holds a quant block.

#include "norm-rope.cuh"

namespace ggml_ternary::attention {

constexpr int BLOCK_LANES = QK8_0 / 2;

static_assert(QK4_0 == QK8_0 && SPAN == 2 * QK8_0, "a span is two quant blocks of either type");

// The Hadamard transform of one span, times `factor`.
static __device__ __forceinline__ float2 hadamard_span(float2 pair, const float factor) {
    pair = { (pair.x + pair.y) * factor, (pair.x - pair.y) * factor };
#pragma unroll
    for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        const float sign = threadIdx.x & distance ? -1.0f : 1.0f;

        pair = { __shfl_xor_sync(FULL_WARP, pair.x, distance) + sign * pair.x,
                 __shfl_xor_sync(FULL_WARP, pair.y, distance) + sign * pair.y };
    }
    return pair;
}

// These two round a span as ggml's reference does, and return what the cache then holds. They write `blocks` unless it is null.

static __device__ __forceinline__ float2 quantize_span(const float2 pair, block_q8_0 * blocks) {
    const int lane = threadIdx.x % WARP_SIZE;

    const float scale   = warp_reduce_max<BLOCK_LANES>(fmaxf(fabsf(pair.x), fabsf(pair.y))) / INT8_MAX;
    const float inverse = scale != 0.0f ? 1.0f / scale : 0.0f;
    const int2  quants  = { int(roundf(pair.x * inverse)), int(roundf(pair.y * inverse)) };
    const half  stored  = __float2half(scale);
    if (blocks) {
        block_q8_0 & block = blocks[lane / BLOCK_LANES];

        ((uint16_t *) block.qs)[lane % BLOCK_LANES] = uint8_t(quants.x) | uint8_t(quants.y) << 8;
        if (lane % BLOCK_LANES == 0) {
            block.d = stored;
        }
    }
    return { quants.x * __half2float(stored), quants.y * __half2float(stored) };
}

static __device__ __forceinline__ float2 quantize_span(const float2 pair, block_q4_0 * blocks) {
    constexpr int zero = 8, largest = 15;

    const int lane = threadIdx.x % WARP_SIZE;

    // The value of the largest magnitude becomes -8, whatever its sign.
    const float above   = warp_reduce_max<BLOCK_LANES>(fmaxf(pair.x, pair.y));
    const float below   = warp_reduce_max<BLOCK_LANES>(fmaxf(-pair.x, -pair.y));
    const float scale   = (above >= below ? above : -below) / -zero;
    const float inverse = scale != 0.0f ? 1.0f / scale : 0.0f;
    const int2  quants  = { min(largest, int(pair.x * inverse + (zero + 0.5f))), min(largest, int(pair.y * inverse + (zero + 0.5f))) };
    const half  stored  = __float2half(scale);

    // The high nibbles hold the block's second half.
    const int low  = quants.x | quants.y << 8;
    const int high = __shfl_down_sync(FULL_WARP, low, BLOCK_LANES / 2);
    if (blocks && lane % BLOCK_LANES < BLOCK_LANES / 2) {
        block_q4_0 & block = blocks[lane / BLOCK_LANES];

        ((uint16_t *) block.qs)[lane % BLOCK_LANES] = low | high << 4;
        if (lane % BLOCK_LANES == 0) {
            block.d = stored;
        }
    }
    return { (quants.x - zero) * __half2float(stored), (quants.y - zero) * __half2float(stored) };
}

// Takes a loaded head through all its steps, and calls store(index of a pair, its values). If the heads' type is a quantized one,
// the values are the rounded ones, and their blocks go to `blocks` unless that is null.
// The head's size is a multiple of SPAN. `scratch` is shared memory of the warp's own, for as many floats.
template <int max_size, typename F>
static __device__ __forceinline__ void rotate_and_quantize(const norm_rope<max_size> & head, const heads_desc & heads, float2 * scratch,
                                                           char * blocks, const F store) {
    constexpr int spans = max_size / SPAN;

    const int lane = threadIdx.x % WARP_SIZE;

    head.apply([&](const int i, const float value) { ((float *) scratch)[i] = value; });
    __syncwarp();

    float2 pairs[spans];
#pragma unroll
    for (int i = 0; i < spans; ++i) {
        pairs[i] = i * SPAN < heads.size ? scratch[i * WARP_SIZE + lane] : float2{};
    }

    if (heads.hadamard_order > 0) {
#pragma unroll
        for (int i = 0; i < spans; ++i) {
            pairs[i] = hadamard_span(pairs[i], rsqrtf(heads.hadamard_order));
        }
#pragma unroll
        for (int distance = 1; distance < spans; distance *= 2) {
#pragma unroll
            for (int i = 0; i < spans; ++i) {
                if (!(i & distance) && distance * SPAN < heads.hadamard_order) {
                    const float2 first = pairs[i], second = pairs[i | distance];

                    pairs[i]            = { first.x + second.x, first.y + second.y };
                    pairs[i | distance] = { first.x - second.x, first.y - second.y };
                }
            }
        }
    }

    const auto quantize = [&](auto * typed_blocks) {
#pragma unroll
        for (int i = 0; i < spans; ++i) {
            pairs[i] = quantize_span(pairs[i], typed_blocks && i * SPAN < heads.size ? typed_blocks + 2 * i : nullptr);
        }
    };
    if (heads.dst_type == GGML_TYPE_Q8_0) {
        quantize((block_q8_0 *) blocks);
    } else if (heads.dst_type == GGML_TYPE_Q4_0) {
        quantize((block_q4_0 *) blocks);
    }

#pragma unroll
    for (int i = 0; i < spans; ++i) {
        if (i * SPAN < heads.size) {
            store(i * WARP_SIZE + lane, pairs[i]);
        }
    }
}

} // namespace ggml_ternary::attention
