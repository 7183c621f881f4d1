#pragma once

// The warps of the prefill kernel, and the parts of its shared memory. kernel.cuh has a drawing.

#include "../product/pipeline.cuh"
#include "../ptx/wgmma.cuh"
#include "operand.cuh"
#include "scheduler.cuh"

namespace ggml_ternary::prefill {

constexpr int WARPGROUP_THREADS = 4 * WARP_SIZE;
constexpr int CONSUMER_THREADS  = TILE_PAIRS * DECODER_LANES;
static_assert(CONSUMER_THREADS == 2 * WARPGROUP_THREADS, "a wgmma takes 64 rows, and the tile has two warpgroups for them");

// Only Hopper's code can hand the other warps' registers to the consumers, so other GPUs have fewer such warps.
#ifdef TERNARY_WGMMA_AVAILABLE
constexpr bool HAS_WGMMA      = true;
constexpr int  WEIGHT_WARPS   = 4;
constexpr int  EPILOGUE_WARPS = 3;
#else
constexpr bool HAS_WGMMA      = false;
constexpr int  WEIGHT_WARPS   = 2;
constexpr int  EPILOGUE_WARPS = 1;
#endif // TERNARY_WGMMA_AVAILABLE

constexpr int FIRST_WEIGHT_WARP   = CONSUMER_THREADS / WARP_SIZE;
constexpr int FIRST_EPILOGUE_WARP = FIRST_WEIGHT_WARP + WEIGHT_WARPS;
constexpr int OPERAND_WARP        = FIRST_EPILOGUE_WARP + EPILOGUE_WARPS;
constexpr int CTA_THREADS         = (OPERAND_WARP + 1) * WARP_SIZE;

// The host tells the two kinds of code apart by this.
constexpr int WGMMA_CTA_THREADS = 4 * WARPGROUP_THREADS;
static_assert(HAS_WGMMA == (CTA_THREADS == WGMMA_CTA_THREADS), "setmaxnreg moves registers between whole warpgroups");

// For each thread on Hopper.
constexpr int CONSUMER_REGISTERS = 224;
constexpr int WEIGHT_REGISTERS   = 40;
constexpr int OTHER_REGISTERS    = 24;
static_assert((2 * CONSUMER_REGISTERS + WEIGHT_REGISTERS + OTHER_REGISTERS) * WARPGROUP_THREADS <= 65536, "an SM has no more registers");

// The widest tiles leave too few registers for a decoder that is not lean, and with mma.sync for the factors of four groups.
template <typename step, int width>
constexpr bool has_registers_for = step::format::is_lean || width <= 96;

template <typename step, int width>
constexpr bool needs_wgmma = step::groups > 2 && width > 96;

constexpr int MAX_STAGES = 8;
static_assert(MAX_STAGES < CTA_THREADS / WARP_SIZE, "each stage's barriers, and the staged tile's, are set up by a warp of their own");

// What the consumers need to start a job. The operand warp works it out ahead of them.
struct alignas(16) job_header {
    float2  matrix_scales; // for a pair's two rows
    int     steps;
    uint8_t misalignments[2]; // of the first step of the tile's first pair
    bool    is_ragged;        // the last step lacks its second block
};

// The consumers decode a step's weights during the step before it. So a stage holds the activations of one step and the weights of
// the next, and a job takes one stage more than it has steps:
//
//   operand   | job_header | step 0 | step 1 | ... | last step |
//   rows      | step 0     | step 1 | step 2 | ... |           |
template <typename step, int width>
struct alignas(1024) stage_layout { // as the MMA's swizzle needs
    uint8_t operand[operand_layout<step>{ width }.bytes()];
    alignas(128) uint8_t rows[2][TILE_PAIRS][step::pitch]; // the first rows of all pairs, and then the second ones
    uint64_t full;
    uint64_t empty;

    static_assert(width % 16 == 0, "a lane reads the scales of 16 tokens at a time");
    static_assert(sizeof(operand) % CP_ASYNC_BYTES == 0, "an operand is copied in whole chunks");
};

// The constant matrix that preset_code describes: 64 rows of 32 bytes, in wgmma's core matrices of 8 rows and 16 bytes.
constexpr int PRESET_FACTORS_BYTES = 64 * 32;

// A finished tile on its way to dst, or a residual on its way in. The padding spreads a consumer's tokens over the banks.
template <int width>
struct staged_tile {
    static constexpr int pitch = (2 * TILE_PAIRS + 4) * sizeof(float);

    uint64_t empty; // of the previous result; the residual, if there is one, has arrived
    uint64_t full;
    uint8_t  values[width][pitch];
};

} // namespace ggml_ternary::prefill
