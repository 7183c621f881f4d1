#pragma once

// Activations in the form in which the prefill kernel's wgmma reads them, and the kernel that puts them so.

#include "activations.cuh"
#include "product.cuh"

constexpr int TERNARY_SWIZZLE_BYTES = 128;

// One block of `width` tokens.
//
// An extra wgmma presets each accumulator to bias + correction. That cancels the digits' zero point and keeps the dot
// product positive, so that its bits, read as a denormal float, go into the scaling FMA without a conversion.
template <ggml_type type, int width>
struct ternary_operand {
    using format = ternary_format<type>;

    static constexpr int max_digit = format::packing::max_digit;
    static constexpr int bias =
        127 * format::weights * (2 * format::zero_point > max_digit ? format::zero_point : max_digit - format::zero_point);

    // A denormal counts in units of 2^-149. The two scales share the factor that undoes this, so that neither overflows.
    static constexpr float weight_unit = 0x1p110f;
    static constexpr float token_unit  = 0x1p39f;

    // The preset is the dot product of these four bytes with the first word of a token's `presets`.
    static constexpr uint32_t preset_factors = 0x01FFFFFF;

    uint8_t quants[format::weights / TERNARY_SWIZZLE_BYTES][width][TERNARY_SWIZZLE_BYTES];
    uint4   presets[width];
    float   scales[width]; // in the order of scale_index

    static __device__ __forceinline__ uint32_t preset_word(const uint32_t preset) {
        const uint32_t multiples = preset / 255;
        return multiples / 3 | (multiples + 1) / 3 << 8 | (multiples + 2) / 3 << 16 | preset % 255 << 24;
    }

    // A lane holds tokens 2 * lane and the next of every eight, and reads four scales with one load.
    static __device__ __forceinline__ int scale_index(const int token) { return (token & ~0xE) | (token & 6) << 1 | (token & 8) >> 2; }
};

constexpr int TERNARY_QUANTIZE_WARPS = 16;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int TERNARY_QUANTIZE_OCCUPANCY = 4; // all of an SM's threads, which the stubs' GPUs may lack
#else
constexpr int TERNARY_QUANTIZE_OCCUPANCY = 1;
#endif // __CUDA_ARCH_FEAT_SM90_ALL

// A warp for each block of each column. `places` gives a column's place among the tokens of all tiles, if experts decide it.
template <ggml_type type, int width>
__launch_bounds__(TERNARY_QUANTIZE_WARPS * WARP_SIZE, TERNARY_QUANTIZE_OCCUPANCY)
static __global__ void ternary_quantize(const TERNARY_GRID_CONSTANT ternary_product p, const uint3 tokens, const int * places,
                                        ternary_operand<type, width> * operands) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    using operand     = ternary_operand<type, width>;
    using activations = ternary_activations<type>;

    constexpr int weights = ternary_format<type>::weights;

    __shared__ uint4 quants[TERNARY_QUANTIZE_WARPS][weights / 16];
    __shared__ float squares[WARP_SIZE];

    ggml_cuda_pdl_lc();

    const int     warps = blockDim.x / WARP_SIZE;
    const int     warp  = threadIdx.x / WARP_SIZE;
    const int     lane  = threadIdx.x % WARP_SIZE;
    const int     block = blockIdx.y * warps + warp;
    const uint2   at    = fast_div_modulo(blockIdx.x, tokens); // channel, token
    const float * x     = p.channel_x(at.x) + at.y * p.token_stride;

    int offsets[activations::count];
    activations::find_offsets(offsets, [](const int position) { return position; });

    ggml_cuda_pdl_sync();

    activations values;
    float       factor = operand::token_unit;
    if (p.norm_weights) {
        float sum = 0.0f;
        for (int other = warp; other < p.blocks; other += warps) {
            values.load(x, other);
            sum += values.sum_of_squares();
        }
        factor *= rsqrtf(block_reduce<block_reduce_method::SUM>(sum, squares) / (p.blocks * weights) + p.norm_eps);
    }
    if (block >= p.blocks) {
        return;
    }

    const int place = places ? places[blockIdx.x] : at.x * ((p.tokens + width - 1) / width * width) + at.y;
    const int token = place % width;
    operand & out   = operands[int64_t(place / width) * p.blocks + block];

    const bool skipped = p.ids && p.channel_expert(at.x) < 0;

    values.load(x, block);
    if (p.norm_weights) {
        activations factors;
        factors.load(p.norm_weights, block);
        values.multiply(factors);
    }

    int         correction;
    const float scale = values.quantize(__cvta_generic_to_shared(quants[warp]), offsets, correction);
    __syncwarp();

    constexpr int chunks = TERNARY_SWIZZLE_BYTES / 16;
    if (lane < weights / 16) {
        ((uint4 *) out.quants[lane / chunks][token])[(lane ^ token) % chunks] = quants[warp][lane];
    }
    if (lane == 0) {
        out.presets[token]                      = { operand::preset_word(operand::bias + correction), 0, 0, 0 };
        out.scales[operand::scale_index(token)] = skipped ? 0.0f : scale * factor;
    }
#else
    GGML_UNUSED_VARS(p, tokens, places, operands);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH_FEAT_SM90_ALL
}
