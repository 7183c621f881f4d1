#pragma once

// The warps and the shared memory of ternary_delta_step, which step.cuh draws.

#include "layer.cuh"

namespace ggml_ternary::delta_net {

constexpr int STATE_WARPS   = 8;
constexpr int STATE_THREADS = STATE_WARPS * WARP_SIZE;
constexpr int STEP_THREADS  = STATE_THREADS + 3 * WARP_SIZE;
constexpr int ROW_LANES     = 8; // that share a row of the state
constexpr int ROW_GROUPS    = WARP_SIZE / ROW_LANES;
constexpr int LANE_ROWS     = CTA_ROWS / (STATE_WARPS * ROW_GROUPS);
constexpr int LANE_VECTORS  = HEAD_SIZE / (4 * ROW_LANES); // float4s of each row
constexpr int X_VECTORS     = 5;                           // float4s of x that a thread has in flight

// With so many registers for a thread, a CTA takes less than half of an SM, and fits beside one of the decode kernel.
// Older toolkits can be told that only through the launch bounds, as the threads that would fill an SM.
constexpr int STEP_REGISTERS    = 72;
constexpr int REGISTERS_OF_SM   = 64 * 1024;
constexpr int STEP_LAUNCH_BOUND = REGISTERS_OF_SM / STEP_REGISTERS / WARP_SIZE * WARP_SIZE;

constexpr int WEIGHTS_BARRIER = 1;
constexpr int TOKENS_BARRIER  = 2;

static_assert(LANE_ROWS * ROW_GROUPS * STATE_WARPS == CTA_ROWS, "the warps cover the CTA's rows");
static_assert(CTA_ROWS * HEAD_SIZE == STATE_THREADS * LINE_FLOATS, "each thread prefetches one line of the state");

// The tokens of each sequence that a launch takes. If they are not the first, it goes on from the slot that holds the token before.
struct step_range {
    int        first;
    int        count;
    int        sequences_at_once; // a CTA also prefetches for the one that takes its place, so many sequences later
    uint32_t * read_counts;       // for each head of q and k, zero between launches; null if the convolution's cache has been copied
};

struct step_token {
    float4 q[HEAD_SIZE / 4];
    float4 k[HEAD_SIZE / 4];
    float  v[CTA_ROWS];
    float2 gates[STATE_WARPS]; // each warp's part of the two products; or, in the first entry, beta and the decay
};

// Which half of which head a CTA has.
struct step_place {
    int head      = blockIdx.x / CTAS_PER_HEAD;
    int first_row = blockIdx.x % CTAS_PER_HEAD * CTA_ROWS;
    int sequence  = blockIdx.y;
    int lane      = threadIdx.x % WARP_SIZE;
    int warp      = threadIdx.x / WARP_SIZE;
};

} // namespace ggml_ternary::delta_net
