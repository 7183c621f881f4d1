#pragma once

// Copies that tell L2 what to keep. Needs Ampere or later.

#include <cstdint>

namespace ggml_ternary {

// cp.async of 16 bytes. L2 fetches their whole line of 128, and evicts it before the lines of other accesses.
static __device__ __forceinline__ void cp_async_evict_first(const uint32_t dst, const char * src) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "l"(policy));
}

} // namespace ggml_ternary
