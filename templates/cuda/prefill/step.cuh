#pragma once

// One step of a prefill worker: two rows of one block times `width` tokens, scaled and added to the sums.

#include "layout.cuh"
#include "../ptx/wgmma.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// A worker's two rows of one block.
template <ggml_type type>
struct weight_fragments {
    uint32_t digits[2][format_traits<type>::words];
    half2    d;
};

// nvcc 13.0 never finishes a tile of 16 tokens in which this is an ordinary load.
static __device__ __forceinline__ void load_shared(float (&values)[4], const uint32_t address) {
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
                 : "r"(address));
}

// Turns the biased dot products of one step into floats.
template <ggml_type type, int width>
struct dot_scaler {
    using operand = operand_layout<type>;

    const uint32_t scales;
    float          factors[2];
    float          addends[2];

    __device__ __forceinline__ dot_scaler(const weight_fragments<type> & rows, const float2 matrix_scales, const uint32_t stage,
                                              const int lane)
        : scales(stage + operand{ width }.scale(0) + lane * sizeof(float4)) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const float d = __half2float(side ? rows.d.y : rows.d.x) * (side ? matrix_scales.y : matrix_scales.x);
            factors[side] = d * operand::weight_unit;
            addends[side] = d * (-operand::bias / operand::token_unit);
        }
    }

    // Of 16 tokens. Unlike fmaf under -use_fast_math, the PTX instruction reads denormals.
    __device__ __forceinline__ void add(float2 (&sums)[width / 4], const int first_token, const uint32_t * dots) const {
        float scale[4];
        load_shared(scale, scales + first_token * sizeof(float));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float dot[2];
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                asm("fma.rn.f32 %0, %1, %2, %3;"
                    : "=f"(dot[side])
                    : "r"(dots[i / 2 * 4 + 2 * side + i % 2]), "f"(factors[side]), "f"(addends[side]));
            }
            sums[first_token / 4 + i].x += scale[i] * dot[0];
            sums[first_token / 4 + i].y += scale[i] * dot[1];
        }
    }
};

#ifdef TERNARY_WGMMA_AVAILABLE

// The next block is unpacked while the products are under way. The one after it is loaded halfway through the scaling, so that
// no barrier and no load holds up the next products.
template <ggml_type type, int width, typename F, typename G>
static __device__ __forceinline__ void prefill_step(float2 (&sums)[width / 4], weight_fragments<type> & rows,
                                                            const float2 matrix_scales, const pipeline_state & ring, const int lane,
                                                            const bool has_next, const F unpack_next, const G load_ahead) {
    constexpr operand_layout<type> operand = { width };

    // A descriptor holds the low 18 bits of an address, in units of 16 bytes.
    const uint32_t stage          = ring.stage % (1 << 18) / 16;
    const uint32_t preset_factors = ring.end % (1 << 18) / 16;

    uint32_t dots[width / 2];
    wgmma_hold(rows.digits[0]);
    wgmma_hold(rows.digits[1]);
    wgmma_begin();
    wgmma_set(dots, wgmma_operand<false>(preset_factors, 8, 16),
                      wgmma_operand<false>(stage + operand.preset(0) / 16, 0, 8));

    const uint64_t quants = wgmma_operand<true>(stage, 0, 8 * SWIZZLE_BYTES / 16);
#pragma unroll
    for (int j = 0; j < format_traits<type>::words; j += 2) {
        wgmma_add(dots, rows.digits[0] + j, rows.digits[1] + j, quants + operand.quants(0, j) / 16);
    }
    wgmma_commit();
    if (has_next) { // the branch also keeps ptxas from moving this below the wait
        unpack_next();
    }

    const dot_scaler<type, width> scaler(rows, matrix_scales, ring.stage, lane);
    wgmma_wait();
    wgmma_hold(dots);
#pragma unroll
    for (int token = 0; token < width; token += 16) {
        if (token == width / 32 * 16) {
            load_ahead();
        }
        scaler.add(sums, token, dots + token / 2);
    }
}

#else

// Four words for each of eight tokens. Lane i gives the address of word i / 8 of token i % 8.
static __device__ __forceinline__ void load_quants(uint32_t (&quants)[4], const uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quants[0]), "=r"(quants[1]), "=r"(quants[2]), "=r"(quants[3])
                 : "r"(address));
}

template <ggml_type type, int width>
static __device__ __forceinline__ void prefill_step(float2 (&sums)[width / 4], const weight_fragments<type> & rows,
                                                            const float2 matrix_scales, const pipeline_state & ring, const int lane,
                                                            const int columns) {
    constexpr operand_layout<type> operand = { width };

    const int offset = operand.quants(threadIdx.x % 8, threadIdx.x % WARP_SIZE / 8);

    const dot_scaler<type, width> scaler(rows, matrix_scales, ring.stage, lane);
#pragma unroll
    for (int first = 0; first < width; first += 16) {
        if (first > 0 && first % 32 == 0 && first >= columns) {
            break; // the branch also keeps ptxas from loading so far ahead that it runs out of registers
        }
        int dots[2][4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int token    = first + i / 2 * 8 + 2 * lane + i % 2;
            dots[i / 2][i % 2] = dots[i / 2][i % 2 + 2] = shared_at<uint4>(ring.stage + operand.preset(token)).y;
        }
#pragma unroll
        for (int j = 0; j < format_traits<type>::words; j += 4) {
#pragma unroll
            for (int group = 0; group < 2; ++group) {
                uint32_t quants[4];
                load_quants(quants, ring.stage + (offset ^ j % 8 * 16) + operand.quants(first + 8 * group, j / 8 * 8));
                mma_u8s8(dots[group], rows.digits[0] + j, rows.digits[1] + j, quants);
                mma_u8s8(dots[group], rows.digits[0] + j + 2, rows.digits[1] + j + 2, quants + 2);
            }
        }
        scaler.add(sums, first, (const uint32_t *) dots);
    }
}

#endif // TERNARY_WGMMA_AVAILABLE
#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
