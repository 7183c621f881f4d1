#pragma once

// The warps of the decode kernel that add up the workers' sums, always in the same order, and write dst.

#include "layout.cuh"

namespace ggml_ternary {

#ifdef AMPERE_MMA_AVAILABLE

// Quants do not depend on a common factor, so the norm's divisor can be left to the results. Lane i returns that of token i.
template <ggml_type type, int max_tokens>
static __device__ __forceinline__ float decode_norm_factor(const product_desc & p, const uint32_t records) {
    constexpr int weights = format_traits<type>::weights;

    const int token = min(int(threadIdx.x % max_tokens), p.tokens - 1);

    float squares = 0.0f;
#pragma unroll 1
    for (int block = threadIdx.x % WARP_SIZE / max_tokens; block < p.blocks; block += WARP_SIZE / max_tokens) {
        const uint32_t record = records + (block * p.tokens + token) * record_bytes(weights);
        squares += shared_at<record_scale>(record + weights).sum_of_squares;
    }
#pragma unroll
    for (int distance = max_tokens; distance < WARP_SIZE; distance *= 2) {
        squares += __shfl_xor_sync(0xFFFFFFFF, squares, distance);
    }
    return rsqrtf(squares / (p.blocks * weights) + p.norm_eps);
}

// A thread finishes one pair of one token in each step. Its warp gets a fifth of the issue slots at best, and must keep up with
// the workers, so everything that can be is worked out before the loop.
template <ggml_type type, int max_tokens>
class decode_finisher {
    const product_desc & p;

    uint32_t      row; // of sums, in a slot
    int           token;
    int           pairs_left[2]; // with a row on each side
    float *       dst;
    const float * biases[2];
    float2        scales;
    bool          skipped; // a negative id asks for zeros

  public:
    __device__ __forceinline__ decode_finisher(const product_desc & p, const decode_layout & l,
                                                       const decode_share & share, const int thread)
        : p(p) {
        const int          sum   = min(thread, l.finishers - 1) / DECODE_PAIRS;
        const uint2        place = fast_div_modulo(sum, l.tokens); // team, token
        const int          index = place.x * DECODE_PAIRS + thread % DECODE_PAIRS;
        const row_pair pair  = share.pair(p, index);

        const int  column = share.channel * p.tokens - share.repeated_tokens + place.y;
        const bool stores = thread < l.finishers && !share.is_spare && int(place.y) >= share.repeated_tokens;

        row    = SLOT_CONTENTS + sum * SUMS_TOKEN_BYTES + thread % DECODE_PAIRS * SUMS_ROW_BYTES;
        token  = place.y;
        scales = pair.scales();
        dst    = pair.dst(column);

        ggml_cuda_pdl_sync();

        const int expert = p.ids ? p.channel_expert(share.channel) : 0;
        skipped          = expert < 0;
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            pairs_left[side] = stores ? share.reach(side, pair.pairs_left(side)) : 0;
            biases[side]     = skipped ? nullptr : pair.bias(side, p.ids ? expert : column);
        }
    }

    __device__ __forceinline__ void run(const decode_share & share, pipeline_state sums) {
        const int  step_rows = share.stride * p.pair_rows();
        const auto bias      = [&](const int side, const int done, const int rows) {
            return biases[side] && done < pairs_left[side] ? biases[side][rows] : 0.0f;
        };

        float2 values = { bias(0, 0, 0), bias(1, 0, 0) };
        if (p.norm_weights) {
            sums.wait(SLOT_FILLED);
            const float factor = __shfl_sync(0xFFFFFFFF, decode_norm_factor<type, max_tokens>(p, sums.end), token);
            scales             = { scales.x * factor, scales.y * factor };
        }

#pragma unroll 1
        for (int done = 0, rows = 0; done < share.pairs; sums.advance()) {
            float4 parts[DECODE_WORKERS / 2];
            sums.wait(SLOT_FILLED);
#pragma unroll
            for (int i = 0; i < DECODE_WORKERS / 2; ++i) {
                parts[i] = shared_at<float4>(sums.stage + row + i * sizeof(float4));
            }
            float4 sum = parts[0];
#pragma unroll
            for (int i = 1; i < DECODE_WORKERS / 2; ++i) {
                sum = { sum.x + parts[i].x, sum.y + parts[i].y, sum.z + parts[i].z, sum.w + parts[i].w };
            }
            values = { values.x + scales.x * (sum.x + sum.z), values.y + scales.y * (sum.y + sum.w) };

            values = skipped ? float2{} : values;

            const float first = p.gate ? p.glu(values.y, values.x) : values.x;
            if (done < pairs_left[0]) {
                dst[rows] = first;
            }
            if (done < pairs_left[1] && !p.gate) {
                dst[rows + 1] = values.y;
            }
            sums.arrive(SLOT_EMPTIED);

            done += share.stride;
            rows += step_rows - share.shift(done) * p.pair_rows();
            values = { bias(0, done, rows), bias(1, done, rows) };
        }
    }
};

#endif // AMPERE_MMA_AVAILABLE

} // namespace ggml_ternary
