#pragma once

// Named barriers, for some of a CTA's warps. Barrier 0 is that of __syncthreads. `threads` counts all that arrive or wait.

namespace ggml_ternary {

static __device__ __forceinline__ void barrier_sync(const int barrier, const int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The warp goes on at once. What it has written to shared memory is visible to those that wait.
static __device__ __forceinline__ void barrier_arrive(const int barrier, const int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

} // namespace ggml_ternary
