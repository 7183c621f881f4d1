#pragma once

// The SIMD dot product of 32 packed weights with a block of Q8_0, for any packing and any order of digits.
//
// A shuffle gives each weight the byte that holds it, its selector turns that byte into a key below 16, and a second
// shuffle looks the key's value up.
//   In a fraction:   the selector is the power of the radix that shifts the digit to the front, modulo 256. The high
//                    byte of the product with the radix is then the digit, which is the key.
//   In bit fields:   the selector masks the digit's bits, and the key is the nibble in which they lie.

#include "ggml-cpu-impl.h"
#include "ggml-quants.h"
#include "simd-mappings.h"

struct ternary_packing {
    int8_t  values[16];  // by key
    uint8_t radix;
    bool    is_fraction;
};

// Each half of the 32 weights comes from a window of 16 bytes in the block.
struct ternary_windows {
    uint16_t offsets[2];
    uint8_t  bytes[QK8_0];  // within the window
    uint8_t  selectors[QK8_0];
};

#if defined(__AVX2__) && (defined(__FMA__) || defined(_MSC_VER))
#define TERNARY_SIMD

typedef __m256 ternary_sums;

static inline ternary_sums ternary_no_sums(void) {
    return _mm256_setzero_ps();
}

static inline ternary_sums ternary_add_scaled(ternary_sums total, ternary_sums sums, float scale) {
    return _mm256_fmadd_ps(sums, _mm256_set1_ps(scale), total);
}

static inline float ternary_total(ternary_sums sums) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1));
    const __m128 two  = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

static inline __m256i ternary_keys(__m256i bytes, __m256i selectors, const struct ternary_packing * packing) {
    if (!packing->is_fraction) {
        const __m256i bits = _mm256_and_si256(bytes, selectors);
        return _mm256_and_si256(_mm256_or_si256(bits, _mm256_srli_epi16(bits, 4)), _mm256_set1_epi8(0xF));
    }

    // AVX2 cannot multiply bytes, so the even and the odd ones each take a turn in the high byte of 16-bit lanes.
    const __m256i even  = _mm256_mullo_epi16(bytes, _mm256_slli_epi16(selectors, 8));
    const __m256i odd   = _mm256_mullo_epi16(_mm256_and_si256(bytes, _mm256_set1_epi16(-256)), _mm256_srli_epi16(selectors, 8));
    const __m256i radix = _mm256_set1_epi16(packing->radix);
    return _mm256_or_si256(_mm256_mulhi_epu16(even, radix), _mm256_slli_epi16(_mm256_mulhi_epu16(odd, radix), 8));
}

static inline ternary_sums ternary_dot_32(const uint8_t * block, const struct ternary_windows * windows,
                                          const struct ternary_packing * packing, const int8_t * activations) {
    const __m128i first   = _mm_loadu_si128((const __m128i *) (block + windows->offsets[0]));
    const __m128i second  = _mm_loadu_si128((const __m128i *) (block + windows->offsets[1]));
    const __m256i both    = _mm256_inserti128_si256(_mm256_castsi128_si256(first), second, 1);
    const __m256i bytes   = _mm256_shuffle_epi8(both, _mm256_loadu_si256((const __m256i *) windows->bytes));
    const __m256i keys    = ternary_keys(bytes, _mm256_loadu_si256((const __m256i *) windows->selectors), packing);
    const __m256i values  = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *) packing->values));
    const __m256i weights = _mm256_shuffle_epi8(values, keys);

    // maddubs takes one operand unsigned, so the activations hand their signs to the weights.
    const __m256i y     = _mm256_loadu_si256((const __m256i *) activations);
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(y), _mm256_sign_epi8(weights, y));
    return _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

#elif defined(__ARM_NEON) && defined(__aarch64__)
#define TERNARY_SIMD

typedef float32x4_t ternary_sums;

static inline ternary_sums ternary_no_sums(void) {
    return vdupq_n_f32(0.0f);
}

static inline ternary_sums ternary_add_scaled(ternary_sums total, ternary_sums sums, float scale) {
    return vfmaq_n_f32(total, sums, scale);
}

static inline float ternary_total(ternary_sums sums) {
    return vaddvq_f32(sums);
}

static inline uint8x16_t ternary_keys(uint8x16_t bytes, uint8x16_t selectors, const struct ternary_packing * packing) {
    if (!packing->is_fraction) {
        const uint8x16_t bits = vandq_u8(bytes, selectors);
        return vandq_u8(vsraq_n_u8(bits, bits, 4), vdupq_n_u8(0xF));
    }

    const uint8x16_t shifted = vmulq_u8(bytes, selectors);
    const uint8x16_t radix   = vdupq_n_u8(packing->radix);
    const uint16x8_t lower   = vmull_u8(vget_low_u8(shifted), vget_low_u8(radix));
    return vuzp2q_u8(vreinterpretq_u8_u16(lower), vreinterpretq_u8_u16(vmull_high_u8(shifted, radix)));
}

static inline ternary_sums ternary_dot_32(const uint8_t * block, const struct ternary_windows * windows,
                                          const struct ternary_packing * packing, const int8_t * activations) {
    int32x4_t sums = vdupq_n_s32(0);
    for (int half = 0; half < 2; ++half) {
        const uint8x16_t bytes = vqtbl1q_u8(vld1q_u8(block + windows->offsets[half]), vld1q_u8(windows->bytes + 16 * half));
        const uint8x16_t keys  = ternary_keys(bytes, vld1q_u8(windows->selectors + 16 * half), packing);

        sums = ggml_vdotq_s32(sums, vqtbl1q_s8(vld1q_s8(packing->values), keys), vld1q_s8(activations + 16 * half));
    }
    return vcvtq_f32_s32(sums);
}

#endif
