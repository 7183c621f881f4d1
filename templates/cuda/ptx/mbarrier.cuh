#pragma once

// mbarriers in shared memory. Needs Ampere or later.

#include "../../common.cuh"

namespace ggml_ternary {

// Shared memory is addressed with 32 bits throughout, so that moving on to the next stage is one addition.
template <typename T>
static __device__ __forceinline__ T & shared_at(const uint32_t address) {
    return *(T *) __cvta_shared_to_generic(address);
}

static __device__ __forceinline__ void mbarrier_init(const uint32_t barrier, const int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

static __device__ __forceinline__ void mbarrier_arrive(const uint32_t barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

// One arrival for this thread, once its cp.async copies have landed. It orders none of the thread's other accesses.
static __device__ __forceinline__ void mbarrier_arrive_after_cp_async(const uint32_t barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

// One arrival, once TMA copies of so many bytes have landed. Needs Hopper or later.
static __device__ __forceinline__ void mbarrier_arrive_expect_tx(const uint32_t barrier, const int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

static __device__ __forceinline__ void mbarrier_wait(const uint32_t barrier, const uint32_t parity) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }" ::"r"(barrier), "r"(parity)
                 : "memory");
#else
    // test_wait returns at once, and a spinning warp would take issue slots from the working ones.
    asm volatile(
        "{ .reg .pred p; AGAIN: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @!p nanosleep.u32 32; @!p bra AGAIN; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

} // namespace ggml_ternary
