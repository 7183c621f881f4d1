#pragma once

// Warp-level instructions, and hints that steer ptxas's use of registers.

#include "../../common.cuh"

namespace ggml_ternary {

constexpr uint32_t FULL_WARP = 0xFFFFFFFF;

// ptxas cannot see through a shuffle, so it keeps the value in a register instead of recomputing it inside a loop.
static __device__ __forceinline__ uint32_t keep_in_register(const uint32_t value) {
    return __shfl_sync(FULL_WARP, value, threadIdx.x % WARP_SIZE);
}

// The compiler takes the result for an unknown address, so it adds offsets to it instead of repeating the sums that gave it.
static __device__ __forceinline__ const char * keep_in_register(const char * address) {
    asm("" : "+l"(address));
    return address;
}

// The lane's index, read anew at each call. Values that are derived from it take no register between their uses.
static __device__ __forceinline__ uint32_t fresh_lane() {
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

// Tells ptxas that all lanes have the same value, which lets it use the uniform registers.
template <typename T>
static __device__ __forceinline__ T warp_uniform(const T value) {
    return __shfl_sync(FULL_WARP, value, 0);
}

// True in one lane of the warp.
static __device__ __forceinline__ bool elect_one() {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
#else
    return threadIdx.x % WARP_SIZE == 0;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

// Unlike fmaxf, this passes a NaN on. Needs Ampere or later.
static __device__ __forceinline__ float max_or_nan(float a, const float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

} // namespace ggml_ternary
