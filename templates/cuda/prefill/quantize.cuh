#pragma once

// The kernel that turns activations into the prefill kernel's operands, with the norm and the transform of its input if it has any.
//
// A CTA takes one column, which is one token of one channel. In each round, each of its warps takes a span of 512 values:
//
//   x     | warp 0 | warp 1 | ... | warp 0 | warp 1 | ...      load, transform, round (rounding.cuh), and write the quants,
//         |<----- round 0 ------->|<----- round 1 ---          16 for each lane
//
// The divisor of a norm is known only at the end of the row. Quants do not depend on it, so it goes into the scales, which wait
// in shared memory until then:
//
//   | a staging area for each warp: a span's quants, or its floats | a rounding_result for each activation scale of the row |

#include "rounding.cuh"
#include "routing.cuh"

namespace ggml_ternary::prefill {

struct quantize_grid {
    uint3          tokens; // for fastdiv
    uint3          width;  // for fastdiv
    int            copies; // neighbouring columns with the same activations, those of one token's experts, which one CTA takes
    routing_tables routes; // only with experts
    char *         operands;
};

template <typename step, bool has_transform>
struct quantize_shape {
    // The bounds leave a thread 80 registers for a transform, and 64 without one.
    static constexpr int max_warps   = has_transform ? 24 : 16;
    static constexpr int ctas_per_sm = has_transform ? 1 : 2;

    // Otherwise a warp's steps lie as far apart as there are warps, so that a short row can have a warp for each step.
    static constexpr bool has_whole_spans = has_transform || step::is_mixed;

    static constexpr int staging_bytes = SPAN_VALUES * (has_whole_spans ? sizeof(float) : sizeof(int8_t));

    static constexpr size_t shared_bytes(const int warps, const int steps) {
        return warps * staging_bytes + size_t(steps) * step::activation_scales * sizeof(rounding_result);
    }

    static_assert(TRANSFORM_SPAN % SPAN_VALUES == 0, "a transformed row is a whole number of spans");
    static_assert(MAX_HADAMARD_SIZE <= max_warps * SPAN_VALUES, "a block of the Hadamard transform fits into one round");
};

#ifdef AMPERE_MMA_AVAILABLE

// Where the copies of a CTA's column go. Lane i knows it for copy i.
template <typename step>
struct column_places {
    const quantize_grid & grid;
    const int             steps;

    uint32_t first_operand;
    int      token; // within the batch

    __device__ __forceinline__ void go_to(const int place) {
        const uint2 at = fast_div_modulo(place, grid.width);
        first_operand  = at.x * steps;
        token          = at.y;
    }

    // Calls visit(operand, token, copy) for each copy of one step. All lanes must take part.
    template <typename F>
    __device__ __forceinline__ void for_each_copy(const int index, const F visit) const {
        const uint32_t bytes = operand_layout<step>{ int(grid.width.z) }.bytes();
#pragma unroll 1
        for (int copy = 0; copy < grid.copies; ++copy) {
            const uint32_t operand = __shfl_sync(FULL_WARP, first_operand, copy) + index;
            visit(grid.operands + uint64_t(operand) * bytes, __shfl_sync(FULL_WARP, token, copy), copy);
        }
    }
};

// Loads steps `first`, `first + stride`, ... times the norm's weights, with zeros beyond the row. Returns their sum of squares.
template <typename step>
static __device__ __forceinline__ float load_span(float4 (&values)[SPAN_VECTORS], const product_desc & p, const float * x, const int first,
                                                  const int stride) {
    constexpr int step_vectors = span_rounder<step>::step_vectors;

    const int  end   = p.blocks_per_row * (step::format::weights / 4);
    const auto index = [&](const int i) {
        return ((first + i / step_vectors * stride) * step_vectors + i % step_vectors) * WARP_SIZE + int(threadIdx.x % WARP_SIZE);
    };
#pragma unroll
    for (int i = 0; i < SPAN_VECTORS; ++i) {
        values[i] = index(i) < end ? __ldcg((const float4 *) x + index(i)) : float4{};
    }
    float squares = 0.0f;
    if (p.norm_weights) {
#pragma unroll
        for (int i = 0; i < SPAN_VECTORS; ++i) {
            const float4 weights = index(i) < end ? ((const float4 *) p.norm_weights)[index(i)] : float4{};
            squares += sum_of_squares(values[i]);
            values[i] = values[i] * weights;
        }
    }
    return squares;
}

// The whole CTA writes the presets and scales of its column. `skipped` has a bit for each copy whose result must be zero.
template <typename step>
static __device__ __forceinline__ void store_scales(const column_places<step> & places, const rounding_result * results, const float factor,
                                                    const uint32_t skipped) {
    const operand_layout<step> layout = { int(places.grid.width.z) };

    const int count = places.steps * step::activation_scales;
    for (int index = threadIdx.x; index / WARP_SIZE * WARP_SIZE < count; index += blockDim.x) {
        const int             own    = min(index, count - 1);
        const int             table  = own % step::activation_scales;
        const rounding_result result = results[own];
        const float           scale  = result.scale * factor;

        places.for_each_copy(own / step::activation_scales, [&](char * operand, const int token, const int copy) {
            if (index >= count) {
                return;
            }
            *(uint4 *) (operand + layout.preset(table, token)) = preset_code::encode(layout.bias - layout.zero_point * result.sum);
            *(float *) (operand + layout.scale(table, token))  = skipped >> copy & 1 ? 0.0f : scale;
            if constexpr (step::is_chained) {
                *(float *) (operand + layout.scale(RATIOS, token))   = results[max(own - 1, 0)].scale / result.scale;
                *(float *) (operand + layout.scale(INVERSES, token)) = 1.0f / scale;
            }
        });
    }
}

#endif // AMPERE_MMA_AVAILABLE

template <typename step, bool has_transform, typename shape = quantize_shape<step, has_transform>>
__launch_bounds__(shape::max_warps * WARP_SIZE, shape::ctas_per_sm)
static __global__ void ternary_quantize(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p,
                                        const TERNARY_GRID_CONSTANT quantize_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using rounder_t = span_rounder<step>;

    extern __shared__ float4 quantize_memory[];
    __shared__ float         warp_squares[shape::max_warps];

    // With experts, ternary_prefill reads the routes before its wait, so it may start only after this kernel's wait (rule 5 of PDL).
    const bool is_routed = !has_transform && p.ids;
    if (!is_routed) {
        trigger();
    }

    const int   warps  = blockDim.x / WARP_SIZE;
    const int   warp   = threadIdx.x / WARP_SIZE;
    const int   lane   = threadIdx.x % WARP_SIZE;
    const int   steps  = step::count(p.blocks_per_row);
    const int   column = blockIdx.x * grid.copies;
    const int   width  = grid.width.z;
    const uint2 at     = fast_div_modulo(column, grid.tokens); // channel, token

    const float *     x       = p.channel_x(at.x) + at.y * p.token_stride;
    const uint32_t    staging = __cvta_generic_to_shared(quantize_memory) + warp * shape::staging_bytes;
    rounding_result * results = (rounding_result *) ((char *) quantize_memory + warps * shape::staging_bytes);

    const rounder_t     rounder;
    column_places<step> places = { grid, steps, 0, 0 };
    places.go_to(at.x * fastdiv(p.tokens + width - 1, grid.width) * width + at.y);

    // ternary_route lets this kernel start only once the activations are written, so they are read while it runs (rule 5 again).
    if (!is_routed && !has_transform) {
        ggml_cuda_pdl_sync();
    }

    // A transform has barriers, so every warp goes through every round.
    const int stride = shape::has_whole_spans ? 1 : warps;
    const int begin  = shape::has_whole_spans ? warp * rounder_t::steps : warp;
    const int end    = has_transform ? begin + steps : steps;

    float    squares = 0.0f;
    uint32_t skipped = 0;
#pragma unroll 1
    for (int first = begin; first < end; first += rounder_t::steps * warps) {
        float4 values[SPAN_VECTORS];
        if constexpr (has_transform) {
            transformed_vectors<SPAN_VECTORS> input(p, min(first, steps - rounder_t::steps) * rounder_t::step_vectors);
            if (first == begin) {
                ggml_cuda_pdl_sync();
            }
            const float own_squares = input.load(at.y);
            input.rotate(quantize_memory);
            __syncthreads(); // until the other warps have read this one's staging area
            if (first >= steps) {
                continue;
            }
            squares += own_squares;
#pragma unroll
            for (int i = 0; i < SPAN_VECTORS; ++i) {
                values[i] = input.values[i];
            }
        } else {
            squares += load_span<step>(values, p, x, first, stride);
        }

        if constexpr (step::is_mixed) {
            const rounding_result result = rounder.round_mixed(values, staging);
            const int             index  = first * step::groups + lane / rounder_t::group_lanes;
            if (lane % rounder_t::group_lanes == 0 && index < steps * step::groups) {
                results[index] = result;
            }
        } else {
#pragma unroll
            for (int i = 0; i < rounder_t::steps; ++i) {
                if (has_transform || first + i * stride < steps) {
                    const rounding_result result = rounder.round_step(values + i * rounder_t::step_vectors, staging + i * step::weights);
                    if (lane == 0) {
                        results[first + i * stride] = result;
                    }
                }
            }
        }

        if (is_routed && first == begin) {
            const int own_column = column + min(lane, grid.copies - 1);
            skipped              = __ballot_sync(FULL_WARP, __ldcg(&p.channel_expert(own_column)) < 0);
            ggml_cuda_pdl_sync();
            trigger();

            const int place = grid.routes.places[own_column];
            places.go_to(place);
            if (int(threadIdx.x) < grid.copies) {
                grid.routes.batch_columns[place] = own_column;
            }
        }
        __syncwarp();

        constexpr int chunks = step::weights / CHUNK_WEIGHTS;

        const int   own_step = first + lane / chunks * stride;
        const uint4 quants   = shared_at<uint4>(staging + lane * sizeof(uint4));
        places.for_each_copy(own_step, [&](char * operand, const int token, int) {
            if (own_step < steps) {
                *(uint4 *) (operand + operand_layout<step>{ width }.quants(token, lane % chunks)) = quants;
            }
        });
        __syncwarp();
    }

    if (p.norm_weights) {
        squares = warp_reduce_sum(squares);
        if (lane == 0) {
            warp_squares[warp] = squares;
        }
    }
    __syncthreads();

    const int row_length  = p.blocks_per_row * step::format::weights;
    float     inverse_rms = 1.0f;
    if (p.norm_weights) {
        inverse_rms = rsqrtf(warp_reduce_sum(lane < warps ? warp_squares[lane] : 0.0f) / row_length + p.norm_eps);
    }
    store_scales(places, results, inverse_rms * TOKEN_UNIT, skipped);
    if (has_transform && p.transform.normalized) {
        store_normalized(p, at.y, row_length, inverse_rms);
    }
#else
    GGML_UNUSED_VARS(trigger, p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::prefill
