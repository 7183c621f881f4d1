#pragma once

// Each worker of the decode kernel turns the activations that it will multiply into records in shared memory.

#include "../product/activations.cuh"
#include "layout.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
constexpr int DECODE_MAX_RECORDS = 8;
#else
constexpr int DECODE_MAX_RECORDS = 4; // older GPUs keep addresses in ordinary registers
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

template <ggml_type type, int max_tokens>
struct decode_quantizer {
    using activations = activation_fragment<type>;

    static constexpr int weights = format_traits<type>::weights;

    int offsets[activations::count];

    // Swaps two bit fields of the position, so that a lane reads four of its words with one load.
    __device__ __forceinline__ decode_quantizer() {
        activations::find_offsets(offsets, [](const int i) { return (i & ~0x3C) | (i & 0x0C) << 2 | (i & 0x30) >> 2; });
    }

    // Waits for the previous kernel, and quantizes block `column` of each panel and token.
    __device__ __forceinline__ void run(const product_desc & p, const float * x, const uint32_t records, const int column) const {
        // So many blocks of activations fit into the registers while they are in flight. A norm's weights take their share.
        constexpr int blocks = (max_tokens == 1                           ? 3
                                : max_tokens < DECODE_MAX_RECORDS ? max_tokens
                                                                          : DECODE_MAX_RECORDS) *
                               256 / weights;
        if (p.norm_weights) {
            quantize<true, blocks / 2>(p, x, records, column);
        } else {
            quantize<false, blocks>(p, x, records, column);
        }
        __syncwarp();
    }

  private:
    // A batch is that many panels of a single token, or that many tokens of one panel.
    template <bool norm, int batch_blocks>
    __device__ __forceinline__ void quantize(const product_desc & p, const float * x, const uint32_t records, int block) const {
        constexpr bool single = max_tokens == 1;
        constexpr int  batch  = single || batch_blocks < max_tokens ? batch_blocks : max_tokens;

        const int tokens = single ? 1 : p.tokens;

        int token = 0;
#pragma unroll 1
        do {
            const auto for_each_record = [&](const auto visit) {
#pragma unroll
                for (int i = 0; i < batch; ++i) {
                    const int own_block = single ? block + i * DECODE_WORKERS : block;
                    const int own_token = single ? 0 : token + i;
                    if (i == 0 || (single ? own_block < p.blocks : own_token < tokens)) {
                        visit(i, own_block, own_token);
                    }
                }
            };

            activations values[batch];
            activations factors[batch];
            for_each_record([&](const int i, const int own_block, int) {
                if (norm && (single || i == 0)) {
                    factors[i].load(p.norm_weights, own_block);
                }
            });
            ggml_cuda_pdl_sync(); // in the loop, so that the first addresses and norm weights are ready when it returns
            const float * row = x + token * p.token_stride;
            for_each_record([&](const int i, const int own_block, int) {
                values[i].load(row, own_block);
                row += single ? 0 : p.token_stride;
            });
            for_each_record([&](const int i, const int own_block, const int own_token) {
                const uint32_t quants = records + (own_block * tokens + own_token) * record_bytes(weights);

                float squares = 0.0f;
                if (norm) {
                    squares = warp_reduce_sum(values[i].sum_of_squares());
                    values[i].multiply(factors[single ? i : 0]);
                }
                int         correction;
                const float scale = values[i].quantize(quants, offsets, correction);
                if (threadIdx.x % WARP_SIZE == 0) {
                    shared_at<record_scale>(quants + weights) = { scale, correction, squares };
                }
            });

            token = single || token + batch >= tokens ? 0 : token + batch;
            block += single ? batch * DECODE_WORKERS : token == 0 ? DECODE_WORKERS : 0;
        } while (block < p.blocks);
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
