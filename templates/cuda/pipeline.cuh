#pragma once

// A ring of shared-memory slots that some warps fill while others read them. Needs Ampere or later.

#include "../common.cuh"
#include "../cp-async.cuh"

// Shared memory goes by 32-bit address, so that stepping through a ring is one addition.
template <typename T>
static __device__ __forceinline__ T & ternary_shared(const uint32_t address) {
    return *(T *) __cvta_shared_to_generic(address);
}

// ptxas cannot see through a shuffle, so it keeps the value in a register instead of recomputing it inside a loop.
static __device__ __forceinline__ uint32_t ternary_keep(const uint32_t value) {
    return __shfl_sync(0xFFFFFFFF, value, threadIdx.x % WARP_SIZE);
}

// The opposite: what is derived from this is recomputed at each call, and takes no register in between.
static __device__ __forceinline__ uint32_t ternary_fresh_lane() {
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

// Tells ptxas that all lanes agree, which lets it use the uniform registers.
template <typename T>
static __device__ __forceinline__ T ternary_uniform(const T value) {
    return __shfl_sync(0xFFFFFFFF, value, 0);
}

static __device__ __forceinline__ void ternary_barrier_init(const uint32_t barrier, const int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// True in one lane of the warp.
static __device__ __forceinline__ bool ternary_elect() {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
#else
    return threadIdx.x % WARP_SIZE == 0;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

static __device__ __forceinline__ void ternary_barrier_arrive(const uint32_t barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

// One arrival for this thread, once its cp.async copies have landed. It orders none of the thread's other accesses.
static __device__ __forceinline__ void ternary_barrier_arrive_after_copies(const uint32_t barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

static __device__ __forceinline__ void ternary_barrier_wait(const uint32_t barrier, const uint32_t parity) {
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

static __device__ __forceinline__ void ternary_commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's commits but the latest `pending`. Unlike llama.cpp's own, it keeps the compiler from reading early.
template <int pending>
static __device__ __forceinline__ void ternary_wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

// Bulk copies need Hopper or later. This orders ordinary accesses to shared memory before theirs, and before those of wgmma.
static __device__ __forceinline__ void ternary_fence_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// For sm_120, a copy to the cluster's memory compiles to a call into the driver. Older toolkits know no other.
#if CUDART_VERSION >= 12080
#define TERNARY_OWN_SHARED "shared::cta"
#else
#define TERNARY_OWN_SHARED "shared::cluster"
#endif // CUDART_VERSION >= 12080

static __device__ __forceinline__ void ternary_bulk_copy(const uint32_t dst, const void * src, const int bytes, const uint32_t barrier) {
    asm volatile("cp.async.bulk." TERNARY_OWN_SHARED ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(dst), "l"(src),
                 "r"(bytes), "r"(barrier)
                 : "memory");
}

// One arrival, once bulk copies of so many bytes have landed.
static __device__ __forceinline__ void ternary_barrier_expect(const uint32_t barrier, const int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

static __device__ __forceinline__ void ternary_prefetch(const void * data) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(data));
}

// c += a * b over 16 rows, 8 tokens and 32 weights, with unsigned a in two words for each of a thread's two rows, and signed b.
static __device__ __forceinline__ void ternary_mma(int (&c)[4], const uint32_t * top, const uint32_t * bottom, const uint32_t * b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]));
}

// One warp's place in the ring. Barriers are named by their offset within a slot.
struct ternary_ring {
    uint32_t begin;
    uint32_t end;
    uint32_t slot_bytes;
    uint32_t slot;
    uint32_t parity = 0;

    __device__ ternary_ring(const uint32_t begin, const int slots, const int slot_bytes)
        : begin(begin), end(begin + slots * slot_bytes), slot_bytes(slot_bytes), slot(begin) {}

    __device__ void wait(const int barrier) const { ternary_barrier_wait(slot + barrier, parity); }

    // Returns at once in the first round.
    __device__ void wait_for_last_round(const int barrier) const { ternary_barrier_wait(slot + barrier, parity ^ 1); }

    __device__ void arrive(const int barrier) const { ternary_barrier_arrive(slot + barrier); }

    __device__ void advance() {
        slot += slot_bytes;
        if (slot == end) {
            slot = begin;
            parity ^= 1;
        }
    }
};

// cp.async moves aligned chunks of 16 bytes, so the copy of a row starts up to 14 bytes early: its skew.
constexpr int TERNARY_CHUNK = 16;

static __device__ __forceinline__ int ternary_skew(const char * row) {
    return uintptr_t(row) % TERNARY_CHUNK;
}

static __device__ __forceinline__ const char * ternary_chunk_of(const char * row) {
    return (const char *) (uintptr_t(row) & ~uintptr_t(TERNARY_CHUNK - 1));
}

// Room for the copy of a row. An odd number of chunks spreads eight rows over all banks.
static constexpr __host__ __device__ int ternary_row_pitch(const int bytes) {
    return ((bytes + 2 * TERNARY_CHUNK - 3) / TERNARY_CHUNK | 1) * TERNARY_CHUNK;
}
