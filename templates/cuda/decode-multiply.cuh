#pragma once

// A worker of the decode kernel keeps one block of activations in registers and multiplies it with that block of a tile.
// Four lanes take each pair of rows. `blocks` are the pair's offsets in the slot, and `sums` is its place for the first token.

#include "decode-layout.cuh"
#include "dequantize.cuh"

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type>
struct ternary_decode_multiplier {
    using format = ternary_format<type>;

    alignas(16) uint32_t quants[format::words];
    const int lane;

    __device__ __forceinline__ ternary_decode_multiplier(const uint32_t record, const int lane) : lane(lane) {
#pragma unroll
        for (int i = 0; i < format::words / 4; ++i) {
            ((uint4 *) quants)[i] = ternary_shared<uint4>(record + (i * TERNARY_LANES + lane) * sizeof(uint4));
        }
    }

    static __device__ __forceinline__ const uint8_t * block_at(const uint32_t address) { return &ternary_shared<uint8_t>(address); }
};

// dp4a takes as many cycles as an MMA with one column, and an H100 keeps a tenth more clock while its tensor cores rest.
template <ggml_type type>
struct ternary_one_token : ternary_decode_multiplier<type> {
    using format = ternary_format<type>;

    const ternary_record_scale token;

    __device__ __forceinline__ ternary_one_token(const uint32_t record, int, const int lane)
        : ternary_decode_multiplier<type>(record, lane), token(ternary_shared<ternary_record_scale>(record + format::weights)) {}

    // Even lanes finish the first row and odd lanes the second.
    __device__ __forceinline__ void multiply(const uint32_t slot, const uint32_t (&blocks)[2], const uint32_t sums, const bool add) const {
        const int side = this->lane % 2u;

        float &     sum    = ternary_shared<float>(sums + side * sizeof(float));
        const float before = add && this->lane < 2 ? sum : 0.0f;
        const float scale  = token.scale * ternary_scale<type>(this->block_at(slot + (side ? blocks[1] : blocks[0])));

        int dots[2] = {};
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            uint32_t digits[format::words];
            format::decode_permuted(this->block_at(slot + blocks[row]), this->lane, digits);
#pragma unroll
            for (int j = 0; j < format::words; ++j) {
                dots[row] = ggml_cuda_dp4a(digits[j], this->quants[j], dots[row]);
            }
        }
        int dot = (side ? dots[1] : dots[0]) + __shfl_xor_sync(0xFFFFFFFF, side ? dots[0] : dots[1], 1);
        dot += __shfl_xor_sync(0xFFFFFFFF, dot, 2) + token.correction;
        if (this->lane < 2) {
            sum = before + scale * dot;
        }
    }
};

// A lane gives the MMA the quants of token lane / 4, and gets the results of token 2 * (lane % 4) and the next.
// An absent token reads its neighbour or the record after the last, and its results are dropped.
template <ggml_type type>
struct ternary_eight_tokens : ternary_decode_multiplier<type> {
    using format = ternary_format<type>;

    static constexpr int record_bytes = ternary_record_bytes(format::weights);

    const int            own_tokens;
    ternary_record_scale scales[2];

    __device__ __forceinline__ ternary_eight_tokens(const uint32_t records, const int tokens, const int lane)
        : ternary_decode_multiplier<type>(records + min(int(threadIdx.x % WARP_SIZE / TERNARY_LANES), tokens - 1) * record_bytes, lane),
          own_tokens(tokens - 2 * lane) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            scales[i] = ternary_shared<ternary_record_scale>(records + (min(2 * lane, tokens - 1) + i) * record_bytes + format::weights);
        }
    }

    static __device__ __forceinline__ void mma(int (&c)[4], const uint32_t * top, const uint32_t * bottom, const uint32_t * b) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
            : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]));
    }

    __device__ __forceinline__ void multiply(const uint32_t slot, const uint32_t (&blocks)[2], const uint32_t sums, const bool add) const {
        uint32_t digits[2][format::words];
        float    d[2];
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            format::decode_permuted(this->block_at(slot + blocks[row]), this->lane, digits[row]);
            d[row] = ternary_scale<type>(this->block_at(slot + blocks[row]));
        }

        int dots[4] = { scales[0].correction, scales[1].correction, scales[0].correction, scales[1].correction };
#pragma unroll
        for (int j = 0; j < format::words; j += 2) {
            mma(dots, digits[0] + j, digits[1] + j, this->quants + j);
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            float2 &     sum    = ternary_shared<float2>(sums + (2 * this->lane + i) * TERNARY_DECODE_PAIRS * TERNARY_SUMS_PITCH);
            const float2 before = add && i < own_tokens ? sum : float2{ 0.0f, 0.0f };
            const float2 after  = { before.x + d[0] * scales[i].scale * dots[i], before.y + d[1] * scales[i].scale * dots[i + 2] };
            if (i < own_tokens) {
                sum = after;
            }
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE
