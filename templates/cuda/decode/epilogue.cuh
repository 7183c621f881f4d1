#pragma once

// The epilogue warps of the decode kernel. They add up the consumers' split-K sums, always in the same order so that results repeat,
// apply the norm's divisor, the scale, the bias and the GLU, and write dst.

#include "scheduler.cuh"

namespace ggml_ternary::decode {

#ifdef AMPERE_MMA_AVAILABLE

// Quants do not depend on a factor that all activations share, so the divisor of a norm is applied to the results.
// Lane i returns that of token i. `x` is the activations in shared memory.
template <typename instance>
static __device__ __forceinline__ float norm_factor(const product_desc & p, const launch_layout & l, const uint32_t x) {
    using layout = x_layout<instance::type, instance::planes>;

    constexpr int max_tokens = instance::max_tokens;

    const int token = min(int(threadIdx.x % max_tokens), p.tokens - 1);

    float squares = 0.0f;
#pragma unroll 1
    for (int step = threadIdx.x % WARP_SIZE / max_tokens; step < l.steps_per_row; step += WARP_SIZE / max_tokens) {
        squares += shared_at<typename layout::header>(x + (step * p.tokens + token) * layout::bytes + layout::header_offset).sum_of_squares;
    }
#pragma unroll
    for (int distance = max_tokens; distance < WARP_SIZE; distance *= 2) {
        squares += __shfl_xor_sync(FULL_WARP, squares, distance);
    }
    return rsqrtf(squares / (l.steps_per_row * step_traits<instance::type>::weights) + p.norm_eps);
}

// In each round, a thread finishes one line of sums: one row pair of one token. Its warp gets a fifth of the issue slots at best
// and must keep up with the consumers, so the constructor works out everything that it can.
template <typename instance>
class epilogue {
    const product_desc & p;

    uint32_t      line; // its offset in a stage
    int           token;
    int           ends[2]; // the positions at which the thread stops storing each row of its pair
    float *       dst;
    const float * biases[2];
    float2        scales;
    bool          is_skipped; // a negative id asks for zeros

  public:
    // Includes the PDL wait.
    __device__ __forceinline__ epilogue(const product_desc & p, const launch_layout & l, const cta_work & work, const int thread) : p(p) {
        const int      tile_token = min(thread, l.sum_lines - 1) / TILE_PAIRS;
        const uint2    place      = fast_div_modulo(tile_token, l.tokens); // tile within the stage, token
        const row_pair pair       = work.pair(p, place.x * TILE_PAIRS + thread % TILE_PAIRS);

        const int  column = work.channel * p.tokens - work.repeated_tokens + place.y;
        const bool stores = thread < l.sum_lines && !work.is_spare && int(place.y) >= work.repeated_tokens;

        line   = STAGE_DATA + tile_token * SUM_TOKEN_BYTES + thread % TILE_PAIRS * SUM_LINE_BYTES;
        token  = place.y;
        scales = pair.scales();
        dst    = pair.dst(column);

        ggml_cuda_pdl_sync();

        const int expert = p.ids ? p.channel_expert(work.channel) : 0;
        is_skipped       = expert < 0;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            ends[row]   = stores ? work.end_of_row(row, pair.pairs_left(row)) : 0;
            biases[row] = is_skipped ? nullptr : pair.bias(row, p.ids ? expert : column);
        }
    }

    __device__ __forceinline__ void run(const launch_layout & l, const cta_work & work, pipeline_state sums) {
        const int  round_rows = work.stride * p.pair_rows();
        const auto load_bias  = [&](const int row, const int position, const int offset) {
            return biases[row] && position < ends[row] ? biases[row][offset] : 0.0f;
        };

        // Each round's biases are loaded before its sums arrive.
        float2 values = { load_bias(0, 0, 0), load_bias(1, 0, 0) };
        if (p.norm_weights) {
            sums.wait(FULL_BARRIER); // once every consumer has sent sums, all activations are in place
            const float factor = __shfl_sync(FULL_WARP, norm_factor<instance>(p, l, sums.end), token);
            scales             = { scales.x * factor, scales.y * factor };
        }

#pragma unroll 1
        for (int position = 0, offset = 0; position < work.end; sums.advance()) {
            float4 parts[CONSUMER_WARPS / 2];
            sums.wait(FULL_BARRIER);
#pragma unroll
            for (int i = 0; i < CONSUMER_WARPS / 2; ++i) {
                parts[i] = shared_at<float4>(sums.stage + line + i * sizeof(float4));
            }
            float4 sum = parts[0];
#pragma unroll
            for (int i = 1; i < CONSUMER_WARPS / 2; ++i) {
                sum = { sum.x + parts[i].x, sum.y + parts[i].y, sum.z + parts[i].z, sum.w + parts[i].w };
            }
            values = { values.x + scales.x * (sum.x + sum.z), values.y + scales.y * (sum.y + sum.w) };
            values = is_skipped ? float2{} : values;

            const float first = p.gate ? p.glu(values.y, values.x) : values.x;
            if (position < ends[0]) {
                dst[offset] = first;
            }
            if (position < ends[1] && !p.gate) {
                dst[offset + 1] = values.y;
            }
            sums.arrive(EMPTY_BARRIER);

            position += work.stride;
            offset += round_rows - work.shift_at(position) * p.pair_rows();
            values = { load_bias(0, position, offset), load_bias(1, position, offset) };
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary::decode
