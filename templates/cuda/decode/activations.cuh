#pragma once

// How a consumer warp of the decode kernel gets the activations of its steps into shared memory. No other warp multiplies them,
// so no barrier is needed. Both ways include the PDL wait. `first_step` is the warp's place along k.

#include "quantize.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

// Copies what ternary_transform has quantized.
template <ggml_type type, int planes>
static __device__ __forceinline__ void copy_activations(const launch_layout & l, const int tokens, const uint32_t dst,
                                                        const int first_step) {
    const int step_bytes = tokens * x_layout<type, planes>::bytes;
    const int end        = l.steps_per_row * step_bytes;

    ggml_cuda_pdl_sync();
#pragma unroll 1
    for (int chunk = threadIdx.x % WARP_SIZE * CP_ASYNC_BYTES; chunk < step_bytes; chunk += WARP_SIZE * CP_ASYNC_BYTES) {
#pragma unroll 2
        for (int offset = first_step * step_bytes + chunk; offset < end; offset += CONSUMER_WARPS * step_bytes) {
            cp_async_cg_16<0>(dst + offset, l.quantized_x + offset);
        }
    }
    cp_async_commit();
    cp_async_wait_group<0>();
    __syncwarp();
}

// Loads floats, applies the weights of a norm if there is one, and quantizes them.
template <ggml_type type, int max_tokens, int planes>
class activation_loader {
    using quantizer_t = step_quantizer<type, planes>;
    using layout      = x_layout<type, planes>;

    // Loads of so many activations fit into a warp's registers while they are in flight.
    // That is 256 for each token, or three times as many for a lone one.
    // Before Hopper it is fewer for eight tokens, since addresses take ordinary registers there.
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    static constexpr int values_in_flight = 256 * (max_tokens == 1 ? 3 : max_tokens);
#else
    static constexpr int values_in_flight = 256 * (max_tokens == 1 ? 3 : FEW_TOKENS);
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

    // A lane's part of one step of floats.
    struct fragment {
        alignas(16) float values[quantizer_t::count];

        __device__ __forceinline__ void load(const float * row, const int step) {
#pragma unroll
            for (int i = 0; i < quantizer_t::vectors; ++i) {
                ((float4 *) values)[i] = ((const float4 *) row)[(step * quantizer_t::vectors + i) * WARP_SIZE + threadIdx.x % WARP_SIZE];
            }
        }

        // Returns the sum of squares from before.
        __device__ __forceinline__ float multiply(const fragment & factors) {
            float squares = 0.0f;
#pragma unroll
            for (int i = 0; i < quantizer_t::count; ++i) {
                squares += values[i] * values[i];
                values[i] *= factors.values[i];
            }
            return squares;
        }
    };

    quantizer_t quantizer;

    // A batch is the fragments that are loaded together: several steps of the only token, or several tokens of one step.
    template <bool has_norm, int max_batch>
    __device__ __forceinline__ void run(const product_desc & p, const launch_layout & l, const float * x, const uint32_t dst,
                                        int step) const {
        constexpr bool one_token = max_tokens == 1;
        constexpr int  batch     = one_token || max_batch < max_tokens ? max_batch : max_tokens;

        const int tokens = one_token ? 1 : p.tokens;

        int token = 0;
#pragma unroll 1
        do {
            const auto for_each_in_batch = [&](const auto visit) {
#pragma unroll
                for (int i = 0; i < batch; ++i) {
                    const int own_step  = one_token ? step + i * CONSUMER_WARPS : step;
                    const int own_token = one_token ? 0 : token + i;
                    if (i == 0 || (one_token ? own_step < l.steps_per_row : own_token < tokens)) {
                        visit(i, own_step, own_token);
                    }
                }
            };

            fragment values[batch];
            fragment factors[batch];
            for_each_in_batch([&](const int i, const int own_step, int) {
                if (has_norm && (one_token || i == 0)) {
                    factors[i].load(p.norm_weights, own_step);
                }
            });
            ggml_cuda_pdl_sync(); // in the loop, so that the first addresses and the norm's weights are ready when it returns
            const float * row = x;
            for_each_in_batch([&](const int i, const int own_step, int) {
                values[i].load(row, own_step);
                row += one_token ? 0 : p.token_stride;
            });
            for_each_in_batch([&](const int i, const int own_step, const int own_token) {
                const uint32_t quants  = dst + (own_step * tokens + own_token) * layout::bytes;
                const float    squares = has_norm ? warp_reduce_sum(values[i].multiply(factors[one_token ? i : 0])) : 0.0f;

                const auto header = quantizer.quantize(
                    values[i].values, squares, [&](const int offset, const uint8_t byte) { shared_at<uint8_t>(quants + offset) = byte; });
                if (threadIdx.x % WARP_SIZE == 0) {
                    shared_at<typename layout::header>(quants + layout::header_offset) = header;
                }
            });

            // A batch is several steps of a lone token, or else one step of several tokens, and k advances after the last token.
            const int next_token = one_token || token + batch >= tokens ? 0 : token + batch;
            x += (next_token - token) * p.token_stride;
            token = next_token;
            step += one_token ? batch * CONSUMER_WARPS : token == 0 ? CONSUMER_WARPS : 0;
        } while (step < l.steps_per_row);
    }

  public:
    __device__ __forceinline__ void load(const product_desc & p, const launch_layout & l, const float * x, const uint32_t dst,
                                         const int first_step) const {
        constexpr int max_batch = values_in_flight / step_traits<type>::weights;
        if (p.norm_weights) {
            run<true, max_batch / 2>(p, l, x, dst, first_step); // the norm's weights take half of the registers
        } else {
            run<false, max_batch>(p, l, x, dst, first_step);
        }
        __syncwarp();
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
