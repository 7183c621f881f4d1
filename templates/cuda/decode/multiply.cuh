#pragma once

// The arithmetic of a consumer warp: one step of activations, held in registers, times that step of a tile.
// Four lanes take each row pair, and each of them decodes a quarter of both rows' digits.
//
//   load_x      takes the step's activations from shared memory
//   multiply    adds the step's products to the lane's sums. `row_offsets` lead from `weights` to the step in each of the two rows.
//               A split tile has one offset. Both sums are then that row's, and the epilogue stores one of them
//   store_sums  hands the sums to the epilogue, and clears them

#include "layout.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

// A lane's words of one plane of quants.
template <ggml_type type>
struct quant_fragment {
    alignas(16) uint32_t words[step_traits<type>::words];

    static_assert(step_traits<type>::words % 4 == 0, "a lane loads four words at a time");

    __device__ __forceinline__ void load(const uint32_t plane, const int lane) {
#pragma unroll
        for (int i = 0; i < step_traits<type>::words / 4; ++i) {
            ((uint4 *) words)[i] = shared_at<uint4>(plane + (i * DECODER_LANES + lane) * sizeof(uint4));
        }
    }
};

// A lane's digits of one block of one row, and the block's scale.
template <ggml_type type>
struct weight_fragment {
    using format = format_traits<type>;

    uint32_t digits[format::words];
    float    scale;

    __device__ __forceinline__ void load(const uint32_t step, const int block, const int lane) {
        const uint8_t * bytes = &shared_at<uint8_t>(step + block * format::bytes);
        format::decode_permuted(bytes, lane, digits);
        scale = __half2float(*(const half *) (bytes + format::scale_offset));
    }
};

// For one token. dp4a takes as many cycles as an MMA with one column, and an H100 keeps a tenth more clock while its tensor cores rest.
template <ggml_type type, int planes>
class dp4a_multiplier {
    using format = format_traits<type>;
    using step   = step_traits<type>;
    using layout = x_layout<type, planes>;

    const int      lane; // among the four of its row pair
    const uint32_t sum_offset =
        keep_in_register(threadIdx.x % WARP_SIZE / DECODER_LANES * SUM_LINE_BYTES + threadIdx.x % 2 * sizeof(float));

    quant_fragment<type>    quants[planes];
    typename layout::header header;
    float                   sums[2] = {};

  public:
    __device__ __forceinline__ dp4a_multiplier(const int lane, int) : lane(lane) {}

    __device__ __forceinline__ void load_x(const uint32_t x) {
#pragma unroll
        for (int plane = 0; plane < planes; ++plane) {
            quants[plane].load(x + plane * layout::plane_stride, lane);
        }
        header = shared_at<typename layout::header>(x + layout::header_offset);
#pragma unroll
        for (int & correction : header.corrections) {
            correction = lane == 0 ? correction : 0; // it covers the whole block, so only one of the four lanes adds it
        }
    }

    template <int rows>
    __device__ __forceinline__ void multiply(const uint32_t weights, const uint32_t (&row_offsets)[rows]) {
#pragma unroll
        for (int row = 0; row < rows; ++row) {
#pragma unroll
            for (int block = 0; block < step::blocks; ++block) {
                weight_fragment<type> w;
                w.load(weights + row_offsets[row], block, lane);

                const auto dot_with = [&](const quant_fragment<type> & plane, int dot) {
#pragma unroll
                    for (int j = 0; j < format::words; ++j) {
                        dot = ggml_cuda_dp4a(w.digits[j], plane.words[block * format::words + j], dot);
                    }
                    return dot;
                };
                const int dot = dot_with(quants[planes - 1], header.corrections[block]) + (planes == 2 ? 256 * dot_with(quants[0], 0) : 0);
                sums[row] += w.scale * header.scale * dot;
            }
        }
        sums[1] = sums[rows - 1];
    }

    // Adds up the four lanes. The even ones collect the first row and the odd ones the second.
    __device__ __forceinline__ void store_sums(const uint32_t lines) {
        const int row = lane % 2u;

        float sum = (row ? sums[1] : sums[0]) + __shfl_xor_sync(FULL_WARP, row ? sums[0] : sums[1], 1);
        sum += __shfl_xor_sync(FULL_WARP, sum, 2);
        if (lane < 2) {
            shared_at<float>(lines + sum_offset) = sum;
        }
        sums[0] = sums[1] = 0.0f;
    }
};

// For several tokens. An MMA has eight columns, and a lane gets the results of two. Eight tokens take a column each, and an MMA for
// each plane. Four tokens take two columns each: their two planes, or their one plane twice, so that a lane scales one token and
// not two. A token that is absent repeats the last, and its results are dropped.
template <ggml_type type, int max_tokens, int planes>
class mma_multiplier {
    using format = format_traits<type>;
    using step   = step_traits<type>;
    using layout = x_layout<type, planes>;

    static constexpr int  lane_tokens       = max_tokens / DECODER_LANES;
    static constexpr bool planes_in_columns = planes == 2 && lane_tokens == 1;
    static constexpr int  passes            = planes_in_columns ? 1 : planes;

    static_assert(max_tokens == FEW_TOKENS || max_tokens == MAX_TOKENS, "the tokens fill the columns once or twice");

    const int      lane; // among the four of its row pair
    const int      last_token;
    const uint32_t sum_offset = keep_in_register(threadIdx.x % WARP_SIZE / DECODER_LANES * SUM_LINE_BYTES + token(0) * SUM_TOKEN_BYTES);

    quant_fragment<type>    quants[passes];
    typename layout::header headers[lane_tokens];
    float2                  sums[lane_tokens] = {};

    __device__ __forceinline__ int token(const int i) const { return lane_tokens * lane + i; }

  public:
    __device__ __forceinline__ mma_multiplier(const int lane, const int tokens) : lane(lane), last_token(tokens - 1) {}

    __device__ __forceinline__ void load_x(const uint32_t x) {
        const int      column       = threadIdx.x % WARP_SIZE / DECODER_LANES;
        const uint32_t column_token = x + min(column * lane_tokens / 2, last_token) * layout::bytes;
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            quants[pass].load(column_token + (planes_in_columns ? column % 2 : pass) * layout::plane_stride, lane);
        }
#pragma unroll
        for (int i = 0; i < lane_tokens; ++i) {
            headers[i] = shared_at<typename layout::header>(x + min(token(i), last_token) * layout::bytes + layout::header_offset);
        }
    }

    template <int rows>
    __device__ __forceinline__ void multiply(const uint32_t weights, const uint32_t (&row_offsets)[rows]) {
#pragma unroll
        for (int block = 0; block < step::blocks; ++block) {
            weight_fragment<type> w[rows];
#pragma unroll
            for (int row = 0; row < rows; ++row) {
                w[row].load(weights + row_offsets[row], block, lane);
            }

            int dots[passes][4] = {}; // the lane's two columns of the first row, and then of the second
#pragma unroll
            for (int j = 0; j < format::words; j += 2) {
#pragma unroll
                for (int pass = 0; pass < passes; ++pass) {
                    mma_u8s8(dots[pass], w[0].digits + j, w[rows - 1].digits + j, quants[pass].words + block * format::words + j);
                }
            }
#pragma unroll
            for (int i = 0; i < lane_tokens; ++i) {
                const auto dot = [&](const int row) {
                    const int high = dots[0][2 * row + i];
                    const int low  = planes_in_columns ? dots[0][2 * row + 1] : dots[passes - 1][2 * row + i];
                    return (planes == 2 ? 256 * high + low : high) + headers[i].corrections[block];
                };
                sums[i].x += w[0].scale * headers[i].scale * dot(0);
                sums[i].y += w[rows - 1].scale * headers[i].scale * dot(1);
            }
        }
    }

    __device__ __forceinline__ void store_sums(const uint32_t lines) {
#pragma unroll
        for (int i = 0; i < lane_tokens; ++i) {
            if (token(i) <= last_token) {
                shared_at<float2>(lines + sum_offset + i * SUM_TOKEN_BYTES) = sums[i];
            }
            sums[i] = {};
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
