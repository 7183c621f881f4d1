#pragma once

// A worker of the decode kernel holds one block of activations in registers and multiplies it with that block of a tile.
// Four lanes take each pair of rows. `blocks` are the pair's offsets in the slot, and `place` is where the warp's sums go.
// For a halved tile there is one offset. Both sums are then that row's, and the finisher stores one of them.

#include "layout.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type>
struct decode_multiplier {
    using format = format_traits<type>;

    const int lane;
    alignas(16) uint32_t quants[format::words];

    __device__ __forceinline__ void load_quants(const uint32_t record) {
#pragma unroll
        for (int i = 0; i < format::words / 4; ++i) {
            ((uint4 *) quants)[i] = shared_at<uint4>(record + (i * DECODER_LANES + lane) * sizeof(uint4));
        }
    }

    // Returns the block's scale.
    __device__ __forceinline__ float decode(const uint32_t address, uint32_t (&digits)[format::words]) const {
        const uint8_t * block = &shared_at<uint8_t>(address);
        format::decode_permuted(block, lane, digits);
        return __half2float(*(const half *) (block + format::scale_offset));
    }
};

// dp4a takes as many cycles as an MMA with one column, and an H100 keeps a tenth more clock while its tensor cores rest.
template <ggml_type type>
struct one_token : decode_multiplier<type> {
    using format = format_traits<type>;

    record_scale token;
    float                sums[2];
    const uint32_t       own_sum =
        keep_in_register(threadIdx.x % WARP_SIZE / DECODER_LANES * SUMS_ROW_BYTES + threadIdx.x % 2 * sizeof(float));

    __device__ __forceinline__ one_token(const int lane, int) : decode_multiplier<type>{ lane }, sums{} {}

    __device__ __forceinline__ void load(const uint32_t record) {
        this->load_quants(record);
        token            = shared_at<record_scale>(record + format::weights);
        token.correction = this->lane == 0 ? token.correction : 0;
    }

    template <int rows>
    __device__ __forceinline__ void multiply(const uint32_t slot, const uint32_t (&blocks)[rows]) {
#pragma unroll
        for (int row = 0; row < rows; ++row) {
            uint32_t    digits[format::words];
            const float d = this->decode(slot + blocks[row], digits);

            int dot = token.correction;
#pragma unroll
            for (int j = 0; j < format::words; ++j) {
                dot = ggml_cuda_dp4a(digits[j], this->quants[j], dot);
            }
            sums[row] += d * token.scale * dot;
        }
        sums[1] = sums[rows - 1];
    }

    // Even lanes finish the first row and odd lanes the second.
    __device__ __forceinline__ void hand_over(const uint32_t place) {
        const int side = this->lane % 2u;

        float sum = (side ? sums[1] : sums[0]) + __shfl_xor_sync(0xFFFFFFFF, side ? sums[0] : sums[1], 1);
        sum += __shfl_xor_sync(0xFFFFFFFF, sum, 2);
        if (this->lane < 2) {
            shared_at<float>(place + own_sum) = sum;
        }
        sums[0] = sums[1] = 0.0f;
    }
};

// An MMA has eight columns, and a lane gets the results of two. Four tokens fill two columns each, so that a lane has one token to
// scale, not two. An absent token repeats the last, and its results are dropped.
template <ggml_type type, int max_tokens>
struct several_tokens : decode_multiplier<type> {
    using format = format_traits<type>;

    static constexpr int record_bytes = ggml_ternary::record_bytes(format::weights);
    static constexpr int own_tokens   = max_tokens / DECODER_LANES;

    const int            last_token;
    record_scale scales[own_tokens];
    float2               sums[own_tokens];
    const uint32_t       own_sums =
        keep_in_register(threadIdx.x % WARP_SIZE / DECODER_LANES * SUMS_ROW_BYTES + token(0) * SUMS_TOKEN_BYTES);

    __device__ __forceinline__ several_tokens(const int lane, const int tokens)
        : decode_multiplier<type>{ lane }, last_token(tokens - 1), sums{} {}

    __device__ __forceinline__ int token(const int i) const { return own_tokens * this->lane + i; }

    __device__ __forceinline__ void load(const uint32_t records) {
        const int column = threadIdx.x % WARP_SIZE / DECODER_LANES;

        this->load_quants(records + min(column * own_tokens / 2, last_token) * record_bytes);
#pragma unroll
        for (int i = 0; i < own_tokens; ++i) {
            scales[i] = shared_at<record_scale>(records + min(token(i), last_token) * record_bytes + format::weights);
        }
    }

    template <int rows>
    __device__ __forceinline__ void multiply(const uint32_t slot, const uint32_t (&blocks)[rows]) {
        uint32_t digits[rows][format::words];
        float    d[rows];
#pragma unroll
        for (int row = 0; row < rows; ++row) {
            d[row] = this->decode(slot + blocks[row], digits[row]);
        }

        int dots[4] = {};
#pragma unroll
        for (int j = 0; j < format::words; j += 2) {
            mma_u8s8(dots, digits[0] + j, digits[rows - 1] + j, this->quants + j);
        }
#pragma unroll
        for (int i = 0; i < own_tokens; ++i) {
            sums[i].x += d[0] * scales[i].scale * (dots[i] + scales[i].correction);
            sums[i].y += d[rows - 1] * scales[i].scale * (dots[i + 2] + scales[i].correction);
        }
    }

    __device__ __forceinline__ void hand_over(const uint32_t place) {
#pragma unroll
        for (int i = 0; i < own_tokens; ++i) {
            if (token(i) <= last_token) {
                shared_at<float2>(place + own_sums + i * SUMS_TOKEN_BYTES) = sums[i];
            }
            sums[i] = {};
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
