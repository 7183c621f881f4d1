#pragma once

// mma.sync on F16, and the instructions that bring its operands into place. Needs Ampere or later.
//
// An operand is made of 8x8 matrices, with a register for each. Lane i holds columns 2 * (i % 4) and the next of row i / 4.

#include <cstdint>

namespace ggml_ternary {

// c += a * b, with a of 16x16 and b of 16x8. The matrices of a go down first. Those of b are held transposed.
static __device__ __forceinline__ void mma_f16(float (&c)[4], const uint32_t (&a)[4], const uint32_t b_top, const uint32_t b_bottom) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_top), "r"(b_bottom));
}

// Loads four matrices from shared memory. Lane i gives the address of row i % 8 of matrix i / 8.
static __device__ __forceinline__ void load_matrices(uint32_t (&m)[4], const void * row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(uint32_t(__cvta_generic_to_shared(row)))
                 : "memory");
}

static __device__ __forceinline__ void load_matrices_transposed(uint32_t (&m)[4], const void * row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(uint32_t(__cvta_generic_to_shared(row)))
                 : "memory");
}

static __device__ __forceinline__ uint32_t transpose_matrix(uint32_t m) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(m));
    return m;
}

} // namespace ggml_ternary
