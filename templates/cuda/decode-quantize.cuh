#pragma once

// The decode kernel's workers turn all activations of a channel into records in shared memory.

#include "activations.cuh"
#include "decode-layout.cuh"

#ifdef AMPERE_MMA_AVAILABLE

template <ggml_type type>
struct ternary_decode_quantizer {
    using activations = ternary_activations<type>;

    static constexpr int weights = ternary_format<type>::weights;

    int offsets[activations::count];

    // Swaps two bit fields of the position, so that a lane reads four of its words with one load.
    __device__ __forceinline__ ternary_decode_quantizer() {
        activations::find_offsets(offsets, [](const int i) { return (i & ~0x3C) | (i & 0x0C) << 2 | (i & 0x30) >> 2; });
    }

    // Waits for the previous kernel. `batch` is how many blocks of activations the registers can keep in flight.
    template <int batch>
    __device__ __forceinline__ void run(const ternary_product & p, const ternary_decode_layout & l, const float * x, const uint32_t records,
                                        const int warp) const {
        if (p.norm_weights) {
            quantize<true, batch / 2>(p, l, x, records, warp);
        } else {
            quantize<false, batch>(p, l, x, records, warp);
        }
    }

  private:
    template <bool norm, int batch>
    __device__ __forceinline__ void quantize(const ternary_product & p, const ternary_decode_layout & l, const float * x,
                                             const uint32_t records, const int warp) const {
        const int count = p.blocks * p.tokens;

#pragma unroll 1
        for (int first = warp;; first += batch * TERNARY_DECODE_WORKERS) {
            const auto for_each_record = [&](const auto visit) {
#pragma unroll
                for (int i = 0; i < batch; ++i) {
                    const int record = first + i * TERNARY_DECODE_WORKERS;
                    if (record < count) {
                        visit(i, record, fast_div_modulo(record, l.tokens)); // block, token
                    }
                }
            };

            activations values[batch];
            activations factors[batch];
            if (norm) {
                for_each_record([&](const int i, int, const uint2 at) { factors[i].load(p.norm_weights, at.x); });
            }
            ggml_cuda_pdl_sync(); // in the loop, so that the first addresses and norm weights are ready when it returns
            if (first >= count) {
                break;
            }
            for_each_record([&](const int i, int, const uint2 at) { values[i].load(x + at.y * p.token_stride, at.x); });
            for_each_record([&](const int i, const int record, uint2) {
                const uint32_t quants = records + record * ternary_record_bytes(weights);

                float squares = 0.0f;
                if (norm) {
                    squares = warp_reduce_sum(values[i].sum_of_squares());
                    values[i].multiply(factors[i]);
                }
                int         correction;
                const float scale = values[i].quantize(quants, offsets, correction);
                if (threadIdx.x % WARP_SIZE == 0) {
                    ternary_shared<ternary_record_scale>(quants + weights) = { scale, correction, squares };
                }
            });
            if (first + batch * TERNARY_DECODE_WORKERS >= count) {
                break;
            }
        }
    }
};

// Quants do not depend on a common factor, so the norm's divisor can be left to the results.
template <ggml_type type>
static __device__ __forceinline__ float ternary_decode_norm_factor(const ternary_product & p, const uint32_t records, const int token) {
    constexpr int weights = ternary_format<type>::weights;

    float squares = 0.0f;
#pragma unroll 8
    for (int block = 0; block < p.blocks; ++block) {
        squares += ternary_shared<ternary_record_scale>(records + (block * p.tokens + token) * ternary_record_bytes(weights) + weights)
                       .sum_of_squares;
    }
    return rsqrtf(squares / (p.blocks * weights) + p.norm_eps);
}

#endif // AMPERE_MMA_AVAILABLE
