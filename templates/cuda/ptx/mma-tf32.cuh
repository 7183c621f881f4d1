#pragma once

// mma.sync on TF32, which has the range of a float and the precision of a half. Needs Ampere or later.

#include "../../common.cuh"

namespace ggml_ternary {

// The tensor cores would cut the further bits off, which makes every product a little too small.
static __device__ __forceinline__ float round_to_tf32(const float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
}

static __device__ __forceinline__ float4 round_to_tf32(const float4 v) {
    return { round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w) };
}

// c += a * b over 16 rows, 8 columns and a depth of 8. A thread has the same two depths of its two rows of a and of its column of b.
static __device__ __forceinline__ void mma_tf32(float (&c)[4], const float2 top, const float2 bottom, const float2 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(__float_as_uint(top.x)), "r"(__float_as_uint(bottom.x)), "r"(__float_as_uint(top.y)), "r"(__float_as_uint(bottom.y)),
          "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

} // namespace ggml_ternary
