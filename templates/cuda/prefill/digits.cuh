#pragma once

// A consumer's way from the bytes in a stage to the MMA's A registers. Four lanes share a pair of rows.

#include "layout.cuh"

namespace ggml_ternary::prefill {

#ifdef AMPERE_MMA_AVAILABLE

// A lane's quarter of one step of two rows.
template <typename step>
struct weight_fragments {
    uint32_t digits[2][step::words];
    half2    scales[step::blocks];
};

// A preset cancels the zero point of one group only, so the later groups of a chain have signed digits, which need none.
template <typename step>
static constexpr __device__ bool has_signed_digits(const int group) {
    return step::is_chained && group > 0;
}

// Reads a job's steps in turn. Loading and unpacking are apart, so that the caller can put other work between them.
template <typename step, int width>
class weight_reader {
    using format = typename step::format;
    using stage  = stage_layout<step, width>;

    static constexpr bool in_order = mixing<step>::needs_order;

    const int lane;

    // Of each row's step within a stage. The low bits are its misalignment, which changes from step to step.
    uint32_t offsets[2];

    std::conditional_t<in_order, uint32_t[format::words], typename format::packed> packed[step::blocks][2];
    half                                                                           scales[step::blocks][2];

  public:
    __device__ __forceinline__ weight_reader(const product_desc & p, const job_header & header, const uint32_t pair, const int lane)
        : lane(lane) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const uint32_t misalignment = (header.misalignments[side] + pair * p.pair_rows() * p.row_bytes) % CP_ASYNC_BYTES;
            offsets[side]               = keep_in_register(offsetof(stage, rows) + (side * TILE_PAIRS + pair) * step::pitch + misalignment);
        }
    }

    // `count` blocks of the step in a stage, from block `first` on.
    __device__ __forceinline__ void load(const uint32_t stage_address, const int first = 0, const int count = step::blocks) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
#pragma unroll
            for (int block = first; block < first + count; ++block) {
                const uint8_t * bytes = &shared_at<uint8_t>(stage_address + offsets[side]) + block * format::bytes;
                if constexpr (in_order) {
                    format::decode(bytes, lane, packed[block][side]);
                } else {
                    packed[block][side] = format::load_permuted(bytes, lane);
                }
                scales[block][side] = *(const half *) (bytes + format::scale_offset);
            }
        }
    }

    // To unpack a step's last block moves the reader on, so that the loads that follow are of the next step.
    __device__ __forceinline__ void unpack(weight_fragments<step> & rows, const int first = 0, const int count = step::blocks) {
#pragma unroll
        for (int block = first; block < first + count; ++block) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                unpack_row(rows.digits[side] + block * format::words, block, side);
                if (block == step::blocks - 1) {
                    offsets[side] = offsets[side] / CP_ASYNC_BYTES * CP_ASYNC_BYTES | (offsets[side] + step::bytes) % CP_ASYNC_BYTES;
                }
            }
            rows.scales[block] = __halves2half2(scales[block][0], scales[block][1]);
        }
    }

  private:
    __device__ __forceinline__ void unpack_row(uint32_t * digits, const int block, const int side) const {
        uint32_t words[format::words];
        if constexpr (in_order) {
            memcpy(words, packed[block][side], sizeof(words));
        } else {
            format::unpack_permuted(packed[block][side], lane, words);
        }
        if constexpr (step::is_mixed) {
#pragma unroll
            for (int first = 0; first < format::words; first += step::group_words) {
                mixing<step>::mix_digits(words + first);
            }
        }
#pragma unroll
        for (int i = 0; i < format::words; ++i) {
            digits[i] = has_signed_digits<step>(block) ? less_zero_point(words[i]) : words[i];
        }
    }

    // Each byte borrows from its own top bit and not from its neighbour.
    static __device__ __forceinline__ uint32_t less_zero_point(const uint32_t digits) {
        return (digits + (0x80 - format::zero_point) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::prefill
