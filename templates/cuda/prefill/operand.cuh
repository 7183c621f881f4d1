#pragma once

// Activations in the form in which the prefill kernel reads them.

#include "../../common.cuh"
#include "../formats/formats.cuh"

namespace ggml_ternary {

constexpr int SWIZZLE_BYTES = 128;

// One block of `width` tokens: their quants, then their presets, then their scales. Members give offsets in bytes.
//
// Each accumulator is preset to bias + correction. That cancels the digits' zero point and keeps the dot product
// positive, so that its bits, read as a denormal float, go into the scaling FMA without a conversion.
template <ggml_type type>
struct operand_layout {
    using format = format_traits<type>;

    static constexpr int max_digit = format::packing::max_digit;
    static constexpr int bias =
        127 * format::weights * (2 * format::zero_point > max_digit ? format::zero_point : max_digit - format::zero_point);

    // A denormal counts in units of 2^-149. The two scales share the factor that undoes this, so that neither overflows.
    static constexpr float weight_unit = 0x1p100f;
    static constexpr float token_unit  = 0x1p49f;

    // wgmma gets a preset as the dot product of these four bytes with its first word. mma.sync reads the second.
    static constexpr uint32_t preset_factors = 0x01FFFFFF;

    int width;

    // Of 16 weights. Tokens are rows of 128 bytes, whose chunks are swizzled.
    constexpr __host__ __device__ int quants(const int token, const int chunk) const {
        constexpr int chunks = SWIZZLE_BYTES / 16;
        return (chunk / chunks * width + token) * SWIZZLE_BYTES + (chunk ^ token) % chunks * 16;
    }

    constexpr __host__ __device__ int preset(const int token) const { return width * format::weights + token * sizeof(uint4); }

    // A lane holds tokens 2 * lane and the next of every eight, and reads four scales with one load.
    constexpr __host__ __device__ int scale(const int token) const {
        return preset(width) + ((token & ~0xE) | (token & 6) << 1 | (token & 8) >> 2) * sizeof(float);
    }

    constexpr __host__ __device__ int bytes() const { return scale(width); }

    static __device__ __forceinline__ uint4 make_preset(const int correction) {
        const uint32_t preset    = bias + correction;
        const uint32_t multiples = preset / 255;
        return { multiples / 3 | (multiples + 1) / 3 << 8 | (multiples + 2) / 3 << 16 | preset % 255 << 24, preset, 0, 0 };
    }
};

} // namespace ggml_ternary
