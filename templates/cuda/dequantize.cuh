#pragma once

#include "../common.cuh"
#include "formats.cuh"

template <ggml_type type>
static __device__ __forceinline__ const uint8_t * ternary_block(const void * blocks, const int64_t index) {
    static_assert(ternary_format<type>::bytes == ggml_cuda_type_traits<type>::bs, "the geometry does not match ggml's block");
    return (const uint8_t *) blocks + index * ternary_format<type>::bytes;
}

template <ggml_type type>
static __device__ __forceinline__ float ternary_scale(const uint8_t * block) {
    return __half2float(*(const half *) (block + ternary_format<type>::scale_offset));
}

// The index's sign is 0, but hides that the lane is the same for each block. Many offsets would otherwise be kept in registers.
template <ggml_type type>
static __device__ __forceinline__ int ternary_lane_for_block(const int lane, const int index) {
    return ternary_format<type>::is_orderly ? lane : lane + (index >> 31);
}

// Weights iqs and iqs + 1 of block ib.
template <ggml_type type>
static __device__ __forceinline__ void dequantize_ternary(const void * vx, const int64_t ib, const int iqs, float2 & v) {
    using format = ternary_format<type>;

    const uint8_t * block = ternary_block<type>(vx, ib);
    const float     d     = ternary_scale<type>(block);

    v.x = (format::digit(block, iqs + 0) - format::zero_point) * d;
    v.y = (format::digit(block, iqs + 1) - format::zero_point) * d;
}
