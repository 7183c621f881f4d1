#pragma once

// How the prefill kernel walks along k. A step is what one stage of the pipeline holds. A group is a part of a step that the MMA
// sums up in integers, which it can do only as long as both the weights' scale and the activations' scale stay the same.
// Each group's dot products must then be scaled by FMAs, and those are what the kernel spends its time on beside the MMA.
//
//   plain     | block of 256                      |   One activation scale for each 256, as on the CPU.
//             | activation scale                  |
//
//   chained   | block of 128    | block of 128    |   A Hadamard transform has spread the outliers, so that one activation
//             | activation scale                  |   scale for each 256 is nearly as good as the CPU's for each 32.
//
//   mixed     | block of 128    |                     Any other input. A scale for each group would still be too coarse,
//             | activation scale|                     so mixing.cuh spreads the outliers within the group.
//
// With blocks of 64, a chained step has four groups and a mixed one two.

#include "../formats/formats.cuh"
#include "../ptx/copy.cuh"

namespace ggml_ternary::prefill {

constexpr int LONG_STEP     = 256; // weights
constexpr int SWIZZLE_BYTES = 128; // of a token's quants, in a row of the MMA's operand; the shortest step
constexpr int CHUNK_WEIGHTS = 16;  // that four lanes hold in one word each, and whose quants one lane copies

// Whether one activation scale for a long step is coarser than the CPU backend's, so that the type needs mixed steps too.
template <ggml_type type>
constexpr bool cpu_rounds_finer = format_traits<type>::cpu_activation_group < LONG_STEP;

template <ggml_type type, bool is_mixed_>
struct step_traits {
    using format = format_traits<type>;

    static constexpr bool is_mixed = is_mixed_;

    // Whether the step serves only input that has been through a Hadamard transform.
    static constexpr bool needs_rotation = !is_mixed && cpu_rounds_finer<type>;

    static constexpr int weights = is_mixed && format::weights <= SWIZZLE_BYTES ? SWIZZLE_BYTES : LONG_STEP;
    static constexpr int blocks  = weights / format::weights;
    static constexpr int bytes   = blocks * format::bytes;
    static constexpr int words   = blocks * format::words; // of four digits, for each lane and row

    static constexpr int group_weights = is_mixed && format::weights > SWIZZLE_BYTES ? SWIZZLE_BYTES : format::weights;
    static constexpr int groups        = weights / group_weights;
    static constexpr int group_words   = words / groups;

    static constexpr bool is_chained        = !is_mixed && groups > 1;
    static constexpr int  activation_scales = is_mixed ? groups : 1;

    // Whether a row may end after the first of a step's two blocks. A rotated row is a whole number of steps.
    static constexpr bool may_be_ragged = is_mixed && blocks > 1;

    // Of a step's first byte. The launcher sees to it for chained steps, which then need less shared memory.
    static constexpr int alignment = !is_chained ? 2 : bytes % 8 == 0 ? 8 : 4;

    // Room for the aligned chunks that cover a step of one row. An odd number of them spreads eight rows over all banks.
    static constexpr int pitch = ((bytes + 2 * CP_ASYNC_BYTES - 1 - alignment) / CP_ASYNC_BYTES | 1) * CP_ASYNC_BYTES;

    static constexpr __host__ __device__ int count(const int blocks_per_row) { return (blocks_per_row + blocks - 1) / blocks; }

    static constexpr __host__ __device__ int block_of(const int group) { return group * group_weights / format::weights; }

    static_assert(weights % format::weights == 0, "a step is a whole number of blocks");
    static_assert(group_words % 4 == 0, "ldmatrix and mixing take four words at a time, which must not cross into the next group");
    static_assert(!may_be_ragged || blocks == 2, "only a step's last block can be missing");
    static_assert(bytes % alignment == 0, "every step of a row is as well aligned as the first");
};

} // namespace ggml_ternary::prefill
