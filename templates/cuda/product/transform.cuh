#pragma once

// Computes a product's input from what input-pattern.cuh has matched: norm, gate, order of heads, signs and Hadamard transform.

#include "../ptx/warp.cuh"
#include "product.cuh"

namespace ggml_ternary {

static __device__ __forceinline__ float4 operator+(const float4 a, const float4 b) {
    return { a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w };
}

static __device__ __forceinline__ float4 operator*(const float4 a, const float4 b) {
    return { a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w };
}

static __device__ __forceinline__ float4 operator*(const float4 a, const float b) {
    return { a.x * b, a.y * b, a.z * b, a.w * b };
}

static __device__ __forceinline__ float sum_of_squares(const float4 a) {
    return a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w;
}

// Vector `index` of a row is 128 floats, of which each lane has four.
static __device__ __forceinline__ float4 load_vector(const float * row, const int index) {
    return ((const float4 *) row)[index * WARP_SIZE + threadIdx.x % WARP_SIZE];
}

// A warp's part of one token's input: `count` neighbouring vectors, from vector `first` of the row on.
// The divisor of a norm over the whole row is left out. Quants do not depend on it, so the caller puts it into their scales.
template <int count>
class transformed_vectors {
    const product_desc &    p;
    const input_transform & t;

    float4 factors[count]; // the norm's weights, the signs, and the Hadamard transform's own scale
    int    sources[count]; // the vector of x that each comes from
    int    gate_offsets[count];

    // a + b or a - b, as a butterfly's first or second result.
    static __device__ __forceinline__ float4 butterfly(const float4 a, const float4 b, const float sign) {
        return { fmaf(sign, b.x, a.x), fmaf(sign, b.y, a.y), fmaf(sign, b.z, a.z), fmaf(sign, b.w, a.w) };
    }

    __device__ __forceinline__ float4 gate_factors(const float4 g) const {
        const auto factor = [&](const float value) { return (t.gate_is_silu ? value : 1.0f) / (1.0f + expf(-value)); };
        return { factor(g.x), factor(g.y), factor(g.z), factor(g.w) };
    }

  public:
    float4 values[count];

    // Reads only constants, so it can come before the wait for the previous kernel.
    __device__ __forceinline__ transformed_vectors(const product_desc & p, const int first) : p(p), t(p.transform) {
        const float scale = t.hadamard_size ? rsqrtf(t.hadamard_size) : 1.0f;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const int vector = first + i;

            sources[i] = t.heads_per_group > 1 ? vector % t.heads_per_group * t.head_groups + vector / t.heads_per_group : vector;
            gate_offsets[i] =
                t.gate ? sources[i] / t.gate_head_vectors * t.gate_head_stride + sources[i] % t.gate_head_vectors * TRANSFORM_VECTOR : 0;
            factors[i] = { scale, scale, scale, scale };
            if (t.signs) {
                factors[i] = factors[i] * load_vector(t.signs, first + i);
            }
            if (p.norm_weights || t.head_norm_weights) {
                factors[i] = factors[i] * (p.norm_weights ? load_vector(p.norm_weights, first + i) : load_vector(t.head_norm_weights, 0));
            }
        }
    }

    // Everything before the Hadamard transform. Returns the lane's share of the sum of squares that a norm over the row needs.
    __device__ __forceinline__ float load(const int token) {
        float4 gates[count];
#pragma unroll
        for (int i = 0; i < count; ++i) {
            values[i] = load_vector(p.x + token * p.token_stride, sources[i]);
            if (t.gate) {
                gates[i] = load_vector(t.gate + token * t.gate_token_stride + gate_offsets[i], 0);
            }
        }

        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const float own = sum_of_squares(values[i]);

            squares += own;
            values[i] = values[i] * factors[i];
            if (t.head_norm_weights) {
                values[i] = values[i] * rsqrtf(warp_reduce_sum(own) / TRANSFORM_VECTOR + p.norm_eps);
            }
            if (t.gate) {
                values[i] = values[i] * gate_factors(gates[i]);
            }
        }
        return squares;
    }

    // The butterflies go within a lane's four values, between its vectors, between lanes, and last between the warps that share
    // a block of the transform. Those must be neighbours in the CTA. `exchange` has room for `count` float4 for each thread.
    // All threads of the CTA must call this, and must meet at a barrier before they call it again with the same `exchange`.
    __device__ __forceinline__ void rotate(float4 * exchange) {
        if (!t.hadamard_size) {
            return;
        }
#pragma unroll
        for (float4 & v : values) {
            const float4 pairs = { v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w };
            v                  = { pairs.x + pairs.z, pairs.y + pairs.w, pairs.x - pairs.z, pairs.y - pairs.w };
        }
#pragma unroll
        for (int distance = 1; distance < count; distance *= 2) {
#pragma unroll
            for (int i = 0; i < count; ++i) {
                if (!(i & distance)) {
                    const float4 a       = values[i];
                    values[i]            = butterfly(a, values[i + distance], 1.0f);
                    values[i + distance] = butterfly(a, values[i + distance], -1.0f);
                }
            }
        }
#pragma unroll
        for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
            const auto partner = [&](const float value) { return __shfl_xor_sync(FULL_WARP, value, distance); };
#pragma unroll
            for (float4 & v : values) {
                v = butterfly({ partner(v.x), partner(v.y), partner(v.z), partner(v.w) }, v, threadIdx.x & distance ? -1.0f : 1.0f);
            }
        }

        const int warps = t.hadamard_size / (count * TRANSFORM_VECTOR); // in a block
        if (warps == 1) {
            return;
        }
        const int warp  = threadIdx.x / WARP_SIZE;
        const int place = warp & (warps - 1);

        float4 * block = exchange + (warp - place) * count * WARP_SIZE + threadIdx.x % WARP_SIZE;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            block[(place * count + i) * WARP_SIZE] = values[i];
            values[i]                              = {};
        }
        __syncthreads();
#pragma unroll 4
        for (int other = 0; other < warps; ++other) {
            const float sign = __popc(place & other) % 2 ? -1.0f : 1.0f; // entry (place, other) of Sylvester's matrix
#pragma unroll
            for (int i = 0; i < count; ++i) {
                values[i] = butterfly(values[i], block[(other * count + i) * WARP_SIZE], sign);
            }
        }
    }
};

// The whole CTA writes one token's norm, for the other nodes that read it. `factor` is 1 over the row's root mean square.
static __device__ __forceinline__ void store_normalized(const product_desc & p, const int token, const int row_length, const float factor) {
    const float4 * x   = (const float4 *) (p.x + token * p.token_stride);
    float4 *       dst = (float4 *) (p.transform.normalized + int64_t(token) * row_length);
    for (int i = threadIdx.x; i < row_length / 4; i += blockDim.x) {
        dst[i] = x[i] * factor * ((const float4 *) p.norm_weights)[i];
    }
}

} // namespace ggml_ternary
