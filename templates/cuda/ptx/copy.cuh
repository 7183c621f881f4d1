#pragma once

// Asynchronous copies from global to shared memory: cp.async from Ampere on, and TMA (cp.async.bulk) from Hopper on.

#include "../../common.cuh"
#include "../../cp-async.cuh"

namespace ggml_ternary {

// Both kinds of copy move aligned chunks of so many bytes. Rows of weights are aligned to 2 bytes only,
// so the copy of a row starts up to 14 bytes before it.
constexpr int CP_ASYNC_BYTES = 16;

static __device__ __forceinline__ int misalignment(const char * row) {
    return uintptr_t(row) % CP_ASYNC_BYTES;
}

static __device__ __forceinline__ const char * align_down(const char * row) {
    return (const char *) (uintptr_t(row) & ~uintptr_t(CP_ASYNC_BYTES - 1));
}

// Room for the copy of a row, whatever its misalignment. An odd number of chunks spreads eight rows over all banks.
static constexpr __host__ __device__ int row_pitch(const int bytes) {
    return ((bytes + 2 * CP_ASYNC_BYTES - 3) / CP_ASYNC_BYTES | 1) * CP_ASYNC_BYTES;
}

static __device__ __forceinline__ void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's commits but the latest `pending`. Unlike llama.cpp's own, it keeps the compiler from reading early.
template <int pending>
static __device__ __forceinline__ void cp_async_wait_group() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

// Orders ordinary accesses to shared memory before those of TMA and wgmma.
static __device__ __forceinline__ void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// For sm_120, a copy to the cluster's memory compiles to a call into the driver. Older toolkits know no other.
#if CUDART_VERSION >= 12080
#define TERNARY_OWN_SHARED "shared::cta"
#else
#define TERNARY_OWN_SHARED "shared::cluster"
#endif // CUDART_VERSION >= 12080

static __device__ __forceinline__ void tma_copy(const uint32_t dst, const void * src, const int bytes, const uint32_t barrier) {
    asm volatile("cp.async.bulk." TERNARY_OWN_SHARED ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(dst), "l"(src),
                 "r"(bytes), "r"(barrier)
                 : "memory");
}

// Needs Hopper or later, and multiples of 16 for both arguments.
static __device__ __forceinline__ void tma_prefetch_l2(const void * data, const int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes));
}

static __device__ __forceinline__ void prefetch_l2(const void * data) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data));
}

// A load that bypasses L1 and whose value nobody uses. ptxas would remove an ordinary one.
static __device__ __forceinline__ void load_and_drop(const void * data) {
    asm volatile("{ .reg .b32 unused; ld.volatile.global.b32 unused, [%0]; }" ::"l"(data));
}

} // namespace ggml_ternary
