#pragma once

// A pipeline is a ring of stages in shared memory, which producer warps fill while consumer warps read them.
// Each stage has two mbarriers, "full" and "empty". Needs Ampere or later.

#include "../ptx/copy.cuh"
#include "../ptx/mbarrier.cuh"
#include "../ptx/mma.cuh"
#include "../ptx/warp.cuh"

namespace ggml_ternary {

// One warp's position in a pipeline. A barrier is named by its offset from the start of the current stage.
struct pipeline_state {
    uint32_t begin;
    uint32_t end;
    uint32_t stage_bytes;
    uint32_t stage; // its address
    uint32_t parity = 0;

    __device__ pipeline_state(const uint32_t begin, const int stages, const int stage_bytes)
        : begin(begin), end(begin + stages * stage_bytes), stage_bytes(stage_bytes), stage(begin) {}

    __device__ void wait(const int barrier) const { mbarrier_wait(stage + barrier, parity); }

    // Waits for the barrier's phase of the previous lap around the ring, so in the first lap it returns at once.
    __device__ void wait_for_previous_lap(const int barrier) const { mbarrier_wait(stage + barrier, parity ^ 1); }

    __device__ void arrive(const int barrier) const { mbarrier_arrive(stage + barrier); }

    __device__ void advance() {
        stage += stage_bytes;
        if (stage == end) {
            stage = begin;
            parity ^= 1;
        }
    }
};

} // namespace ggml_ternary
