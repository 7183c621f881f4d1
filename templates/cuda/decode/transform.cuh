#pragma once

// Transforms and quantizes a few tokens once, for all CTAs of the decode kernel. Only its latency matters.
//
//               a CTA: one block of the Hadamard transform, or 512 values without one
//             +--------+--------+- - -+--------+   +--------+- - -+--------+
//   a token   | warp 0 | warp 1 |     | warp 7 |   | warp 0 |     | warp 7 |   - - -
//             +--------+--------+- - -+--------+   +--------+- - -+--------+
//
// If other nodes read the norm's result, a second layer of CTAs writes that.
// A warp has `vectors` times 128 values. Shared memory holds a copy of the CTA's values, for the butterflies between warps.

#include "../product/transform.cuh"
#include "quantize.cuh"

namespace ggml_ternary::decode {

constexpr int TRANSFORM_MAX_WARPS = 8;

// For the longest Hadamard transform. Shorter ones take as few vectors as a step has.
constexpr int TRANSFORM_MAX_VECTORS = MAX_HADAMARD_SIZE / (TRANSFORM_MAX_WARPS * TRANSFORM_VECTOR);

static_assert(TRANSFORM_MAX_VECTORS * TRANSFORM_VECTOR <= TRANSFORM_SPAN, "the smallest CTA must have a whole warp");

// Writes the warp's vectors of the norm's result, for the other nodes that read it. That takes the squares of the whole row.
template <int vectors>
static __device__ __forceinline__ void write_normalized(const product_desc & p, const int row_length, const int token,
                                                        const int first_vector, float * warp_squares) {
    constexpr int in_flight = 5;

    const float * x     = p.x + token * p.token_stride;
    const int     warps = blockDim.x / WARP_SIZE;
    const int     warp  = threadIdx.x / WARP_SIZE;
    const int     lane  = threadIdx.x % WARP_SIZE;

    float4 values[vectors];
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
        values[i] = load_vector(p.norm_weights, first_vector + i);
    }
    ggml_cuda_pdl_sync();
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
        values[i] = values[i] * load_vector(x, first_vector + i);
    }

    float squares = 0.0f;
#pragma unroll 1
    for (int first = warp; first < row_length / TRANSFORM_VECTOR; first += in_flight * warps) {
        float4 row[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            row[i] = first + i * warps < row_length / TRANSFORM_VECTOR ? load_vector(x, first + i * warps) : float4{};
        }
#pragma unroll
        for (const float4 & vector : row) {
            squares += sum_of_squares(vector);
        }
    }
    warp_squares[warp] = warp_reduce_sum(squares);
    __syncthreads();

    squares = warp_reduce_sum<TRANSFORM_MAX_WARPS>(lane % TRANSFORM_MAX_WARPS < warps ? warp_squares[lane % TRANSFORM_MAX_WARPS] : 0.0f);

    const float factor = rsqrtf(squares / row_length + p.norm_eps);
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
        ((float4 *) (p.transform.normalized + token * row_length))[(first_vector + i) * WARP_SIZE + lane] = values[i] * factor;
    }
}

template <ggml_type type, int planes, int vectors>
__launch_bounds__(TRANSFORM_MAX_WARPS * WARP_SIZE)
static __global__ void ternary_transform(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p, const int row_length,
                                         char * quantized_x) {
#ifdef AMPERE_MMA_AVAILABLE
    using quantizer_t = step_quantizer<type, planes>;
    using layout      = x_layout<type, planes>;

    static_assert(vectors % quantizer_t::vectors == 0, "a warp quantizes whole steps");

    __shared__ float4 exchange[TRANSFORM_MAX_WARPS * WARP_SIZE * vectors];

    trigger();

    const int token        = blockIdx.y;
    const int first_vector = (blockIdx.x * blockDim.x + threadIdx.x) / WARP_SIZE * vectors;

    if (blockIdx.z > 0) {
        write_normalized<vectors>(p, row_length, token, first_vector, (float *) exchange);
        return;
    }

    const quantizer_t            quantizer;
    transformed_vectors<vectors> x(p, first_vector);

    ggml_cuda_pdl_sync();
    const float lane_squares = x.load(token);
    const float squares      = warp_reduce_sum(lane_squares);
    x.rotate(exchange);

#pragma unroll
    for (int i = 0; i < vectors; i += quantizer_t::vectors) {
        char * quants = quantized_x + ((first_vector + i) / quantizer_t::vectors * p.tokens + token) * layout::bytes;

        // The epilogue adds up the squares of all steps, so it does not matter which of the warp's steps carries them.
        const auto header = quantizer.quantize(&x.values[i].x, i == 0 ? squares : 0.0f,
                                               [&](const int offset, const uint8_t byte) { quants[offset] = byte; });
        if (threadIdx.x % WARP_SIZE == 0) {
            *(typename layout::header *) (quants + layout::header_offset) = header;
        }
    }
#else
    GGML_UNUSED_VARS(trigger, p, row_length, quantized_x);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::decode
