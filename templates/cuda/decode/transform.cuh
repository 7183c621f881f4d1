#pragma once

// Transforms and quantizes a few tokens once, for all CTAs of the decode kernel. Only its latency matters.
//
//               a CTA: one block of the Hadamard transform, or 512 values without one      if others read the norm's result
//             +--------+--------+- - -+--------+   +--------+- - -+--------+   - - -       +----------------------------+
//   a token   | warp 0 | warp 1 |     | warp 7 |   | warp 0 |     | warp 7 |               | a CTA that writes that row |
//             +--------+--------+- - -+--------+   +--------+- - -+--------+   - - -       +----------------------------+
//
// A warp has `vectors` times 128 values. Shared memory holds a copy of the CTA's values, for the butterflies between warps.

#include "../product/transform.cuh"
#include "quantize.cuh"

namespace ggml_ternary::decode {

constexpr int TRANSFORM_MAX_WARPS = 8;

// For the longest Hadamard transform. Shorter ones take as few vectors as a step has.
constexpr int TRANSFORM_MAX_VECTORS = MAX_HADAMARD_SIZE / (TRANSFORM_MAX_WARPS * TRANSFORM_VECTOR);

static_assert(TRANSFORM_MAX_VECTORS * TRANSFORM_VECTOR <= TRANSFORM_SPAN, "the smallest CTA must have a whole warp");

// Six CTAs to an SM means 40 registers, with which one fits between two CTAs of the decode kernel.
template <ggml_type type, int planes, int vectors>
__launch_bounds__(TRANSFORM_MAX_WARPS * WARP_SIZE, vectors == 1 ? 6 : 1)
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

    if (first_vector * TRANSFORM_VECTOR >= row_length) {
        ggml_cuda_pdl_sync();

        float squares = 0.0f;
#pragma unroll 4
        for (int i = threadIdx.x; i < row_length / 4; i += blockDim.x) {
            squares += sum_of_squares(((const float4 *) (p.x + token * p.token_stride))[i]);
        }
        exchange[threadIdx.x / WARP_SIZE].x = warp_reduce_sum(squares);
        __syncthreads();
        squares = warp_reduce_sum(threadIdx.x % WARP_SIZE < blockDim.x / WARP_SIZE ? exchange[threadIdx.x % WARP_SIZE].x : 0.0f);
        store_normalized(p, token, row_length, rsqrtf(squares / row_length + p.norm_eps));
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
