#pragma once

// mma.sync on int8. Needs Ampere or later.

#include <cstdint>

namespace ggml_ternary {

// c += a * b over 16 rows, 8 tokens and 32 weights, with unsigned a in two words for each of a thread's two rows, and signed b.
static __device__ __forceinline__ void mma_u8s8(int (&c)[4], const uint32_t * top, const uint32_t * bottom, const uint32_t * b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]));
}

} // namespace ggml_ternary
