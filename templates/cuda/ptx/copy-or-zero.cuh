#pragma once

#include "copy.cuh"

namespace ggml_ternary {

// A cp.async of one chunk, past L1. Unless `present`, it reads nothing and writes zeros.
static __device__ __forceinline__ void cp_async_or_zero(const uint32_t dst, const void * src, const bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "r"(present ? CP_ASYNC_BYTES : 0) : "memory");
}

} // namespace ggml_ternary
