#pragma once

// What feeds an int8 MMA, and what turns its results into floats. Needs Ampere or later.

#include <cstdint>

namespace ggml_ternary {

// As mma_u8s8, with signed a.
static __device__ __forceinline__ void mma_s8s8(int (&c)[4], const uint32_t * top, const uint32_t * bottom, const uint32_t * b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]));
}

// The b of two such MMAs: four chunks of 16 bytes for each of eight tokens. Lane i gives the address of chunk i / 8 of token i % 8.
static __device__ __forceinline__ void load_quant_fragments(uint32_t (&b)[4], const uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(address));
}

// With an ordinary load in its place, nvcc 13.0 never finishes compiling a prefill tile of 16 tokens.
static __device__ __forceinline__ void load_shared_floats(float (&values)[4], const uint32_t address) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
                 : "r"(address));
}

// count * 2^-149 * factor + addend, for a count below 2^23, whose bits are that denormal. Under -use_fast_math, fmaf would flush it.
static __device__ __forceinline__ float fma_denormal(const uint32_t count, const float factor, const float addend) {
    float result;
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "r"(count), "f"(factor), "f"(addend));
    return result;
}

} // namespace ggml_ternary
