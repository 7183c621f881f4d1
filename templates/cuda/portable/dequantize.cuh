#pragma once

#include "../../common.cuh"
#include "types.cuh"

namespace ggml_ternary {

template <ggml_type type>
static __device__ __forceinline__ const uint8_t * block_at(const void * blocks, const int64_t index) {
    static_assert(format_traits<type>::bytes == ggml_cuda_type_traits<type>::bs, "the geometry does not match ggml's block");
    return (const uint8_t *) blocks + index * format_traits<type>::bytes;
}

template <ggml_type type>
static __device__ __forceinline__ float block_scale(const uint8_t * block) {
    return __half2float(*(const half *) (block + format_traits<type>::scale_offset));
}

// Returns `lane`. A decoder with many loads has many offsets that depend on the lane, and the compiler would keep them all in
// registers across blocks. Adding the sign of the block's index, which is 0, makes it compute them anew for each block.
template <ggml_type type>
static __device__ __forceinline__ int lane_for_block(const int lane, const int index) {
    return format_traits<type>::is_orderly ? lane : lane + (index >> 31);
}

// Weights iqs and iqs + 1 of block ib.
template <ggml_type type>
static __device__ __forceinline__ void dequantize_pair(const void * vx, const int64_t ib, const int iqs, float2 & v) {
    using format = format_traits<type>;

    const uint8_t * block = block_at<type>(vx, ib);
    const float     d     = block_scale<type>(block);

    v.x = (format::digit(block, iqs + 0) - format::zero_point) * d;
    v.y = (format::digit(block, iqs + 1) - format::zero_point) * d;
}

} // namespace ggml_ternary
