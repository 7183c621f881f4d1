#pragma once

// Quantized activations, as ternary_quantize writes them and the MMA reads them. An operand is one step of a batch of `width`
// tokens, and is copied into a stage as it is:
//
//   quants    | token 0: 128 bytes | token 1 | ... |   once for each 128 weights, with the MMA's 128-byte swizzle
//   presets   | token 0: 16 bytes  | token 1 | ... |   once for each activation scale
//   scales    | a float for each token |               the same; a chained step has two more such tables (scaling.cuh)
//
// A preset is what a token's integer accumulators start from: bias - zero_point * (sum of the quants). The second term cancels
// the zero point of the unsigned digits. The bias keeps the result positive, so that its bits, read as a denormal float, are the
// dot product plus the bias in units of 2^-149. They then go into an FMA with no conversion.

#include "mixing.cuh"

namespace ggml_ternary::prefill {

// The two scales share the factor 2^149, so that neither overflows.
constexpr float WEIGHT_UNIT = 0x1p100f;
constexpr float TOKEN_UNIT  = 0x1p49f;

// The tables of a chained step.
enum chained_table { SCALES, RATIOS, INVERSES, CHAINED_TABLES };

// One wgmma sets all accumulators sooner than moves would. It multiplies a constant matrix by the presets' 16 bytes, which it
// reads twice to make up the 32 of its k. A preset is written in three digits for that, with these place values:
//
//   bytes of a preset    0     1     2, 3    4 to 11    12 to 15
//   first factors        1     255   0       255        0            mma.sync reads the last word, which is the number itself
//   second factors       0     0     0       255        0
struct preset_code {
    static constexpr uint32_t middle_place = UINT8_MAX;
    static constexpr uint32_t top_place    = 2 * 8 * UINT8_MAX;
    static constexpr uint32_t limit        = top_place * (UINT8_MAX + 1);

    static __device__ __forceinline__ uint32_t factors(const bool is_second, const int word) {
        return word == 1 || word == 2 ? UINT8_MAX * EACH_BYTE : word == 0 && !is_second ? 1 | middle_place << 8 : 0;
    }

    static __device__ __forceinline__ uint4 encode(const uint32_t preset) {
        const uint32_t top  = preset / top_place * EACH_BYTE;
        const uint32_t rest = preset % top_place;
        return { rest % middle_place | rest / middle_place << 8, top, top, preset };
    }
};

// The members give offsets in bytes.
template <typename step>
struct operand_layout {
    static constexpr int zero_point = mixing<step>::zero_point;
    static constexpr int max_weight = 2 * zero_point > mixing<step>::max_digit ? zero_point : mixing<step>::max_digit - zero_point;
    static constexpr int max_quant  = step::needs_rotation ? 128 : 127;

    // The largest size of a dot product that starts from one preset.
    static constexpr int bias = max_quant * step::weights / step::activation_scales * max_weight;
    static_assert(2 * bias < preset_code::limit, "every preset can be encoded");
    static_assert(2 * bias < 1 << 23, "every biased dot product is a denormal");

    int width;

    constexpr __host__ __device__ int quants(const int token, const int chunk) const {
        constexpr int chunks = SWIZZLE_BYTES / CHUNK_WEIGHTS;
        return (chunk / chunks * width + token) * SWIZZLE_BYTES + (chunk ^ token) % chunks * CHUNK_WEIGHTS;
    }

    constexpr __host__ __device__ int preset(const int table, const int token) const {
        return width * step::weights + (table * width + token) * sizeof(uint4);
    }

    // A lane's accumulators belong to tokens 2 * lane and the next of every eight. Its four of each 16 are made neighbours here.
    constexpr __host__ __device__ int scale(const int table, const int token) const {
        const int place = (token & ~0xE) | (token & 6) << 1 | (token & 8) >> 2;
        return preset(step::activation_scales, 0) + (table * width + place) * sizeof(float);
    }

    constexpr __host__ __device__ int bytes() const { return scale(step::is_chained ? CHAINED_TABLES : step::activation_scales, 0); }
};

} // namespace ggml_ternary::prefill
