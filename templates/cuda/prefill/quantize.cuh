#pragma once

// The kernel that turns activations into the prefill kernel's operands.

#include "../product/activations.cuh"
#include "../product/transform.cuh"
#include "operand.cuh"
#include "routing.cuh"

namespace ggml_ternary {

constexpr int QUANTIZE_WARPS      = 16;   // at most
constexpr int QUANTIZE_BATCH      = 512;  // activations that a warp keeps in flight
constexpr int QUANTIZE_MAX_BLOCKS = 4096; // in a row, for their scales to fit into shared memory
constexpr int QUANTIZE_VECTORS    = QUANTIZE_BATCH / TRANSFORM_VECTOR;

// With a transform, the floats that warps exchange leave less room for scales.
constexpr int QUANTIZE_MAX_TRANSFORMED_BLOCKS = 960;

struct quantize_grid {
    uint3          tokens; // for fastdiv
    uint3          width;  // for fastdiv
    int            copies; // columns in a row that have the same activations: those of one token's experts
    routing_tables routes; // only with experts
    char *         operands;
};

// A CUDA block takes one column, or several copies of it. Its dynamic shared memory has, with a transform, room for
// each warp's batch of floats, and then a uint2 for each block.
template <ggml_type type, bool has_transform>
__launch_bounds__(QUANTIZE_WARPS * WARP_SIZE, has_transform ? 1 : 2)
static __global__ void ternary_quantize(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p, const quantize_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using activations = activation_fragment<type>;

    constexpr int weights = format_traits<type>::weights;
    constexpr int batch   = QUANTIZE_BATCH / weights;
    constexpr int chunks  = weights / 16;
    static_assert(batch * chunks == WARP_SIZE, "each lane writes one chunk of a batch");

    extern __shared__ float4 quantize_memory[];

    uint2 * quantize_scales = (uint2 *) (quantize_memory + (has_transform ? blockDim.x * QUANTIZE_VECTORS : 0)); // and corrections

    __shared__ uint4 quants[QUANTIZE_WARPS][WARP_SIZE];
    __shared__ float warp_squares[QUANTIZE_WARPS];

    // ternary_prefill reads the routes at once, so with experts it may start only after the wait.
    if (!p.ids) {
        trigger();
    }

    const int     warps  = blockDim.x / WARP_SIZE;
    const int     warp   = threadIdx.x / WARP_SIZE;
    const int     lane   = threadIdx.x % WARP_SIZE;
    const int     column = blockIdx.x * grid.copies;
    const int     width  = grid.width.z;
    const uint2   at     = fast_div_modulo(column, grid.tokens); // channel, token
    const float * x      = p.channel_x(at.x) + at.y * p.token_stride;

    const operand_layout<type> layout = { width };

    int offsets[activations::count];
    activations::find_offsets(offsets, [](const int position) { return position; });

    // Lane i knows where copy i goes: the first operand of its batch, and its token there.
    uint2      own;
    const auto go_to = [&](const int place) {
        own = fast_div_modulo(place, grid.width);
        own.x *= p.blocks;
    };
    go_to(at.x * fastdiv(p.tokens + width - 1, grid.width) * width + at.y);

    // ternary_route lets this kernel start only once the activations are written. Loads before the wait must then bypass L1.
    if (!p.ids && !has_transform) {
        ggml_cuda_pdl_sync();
    }

    // Calls visit(operand, token of the operand, copy) for each copy of one block.
    const auto for_each_copy = [&](const int block, const auto visit) {
#pragma unroll 1
        for (int copy = 0; copy < grid.copies; ++copy) {
            const uint32_t first = __shfl_sync(0xFFFFFFFF, own.x, copy);
            visit(grid.operands + uint64_t(first + block) * uint32_t(layout.bytes()), __shfl_sync(0xFFFFFFFF, own.y, copy), copy);
        }
    };

    float    squares = 0.0f;
    uint32_t skipped = 0; // a bit for each copy whose id is negative

    // A transform needs neighbouring blocks in one warp, and all warps in every round, since they meet at barriers.
    const int stride = has_transform ? 1 : warps;
    const int start  = has_transform ? warp * batch : warp;
#pragma unroll 1
    for (int first = start; first < p.blocks + (has_transform ? start : 0); first += batch * warps) {
        activations values[batch];
        if constexpr (has_transform) {
            transformed_vectors<QUANTIZE_VECTORS> input(p, min(first, p.blocks - batch) * activations::vectors);
            if (first == start) {
                ggml_cuda_pdl_sync();
            }
            const float own_squares = input.load(at.y);
            squares += first < p.blocks ? own_squares : 0.0f;
            if (first != start) {
                __syncthreads();
            }
            input.rotate(quantize_memory);
#pragma unroll
            for (int i = 0; i < QUANTIZE_VECTORS; ++i) {
                ((float4 *) values[i / activations::vectors].values)[i % activations::vectors] = input.values[i];
            }
        } else {
#pragma unroll
            for (int i = 0; i < batch; ++i) {
                if (first + i * stride < p.blocks) {
                    values[i].template load<true>(x, first + i * stride);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            const int block = first + i * stride;
            if (block >= p.blocks) {
                break;
            }
            if (p.norm_weights && !has_transform) {
                activations factors;
                factors.load(p.norm_weights, block);
                squares += values[i].sum_of_squares();
                values[i].multiply(factors);
            }

            int         correction;
            const float scale = values[i].quantize(__cvta_generic_to_shared(&quants[warp][i * chunks]), offsets, correction);
            if (lane == 0) {
                quantize_scales[block] = { __float_as_uint(scale), uint32_t(correction) };
            }
        }
        if (!has_transform && p.ids && first == warp) {
            const int own_column = column + min(lane, grid.copies - 1);
            skipped              = __ballot_sync(0xFFFFFFFF, __ldcg(&p.channel_expert(own_column)) < 0);
            ggml_cuda_pdl_sync();
            trigger();

            const int place = grid.routes.places[own_column];
            go_to(place);
            if (int(threadIdx.x) < grid.copies) {
                grid.routes.batch_columns[place] = own_column;
            }
        }
        __syncwarp();

        const int   block = first + lane / chunks * stride;
        const uint4 bytes = quants[warp][lane];
        for_each_copy(block, [&](char * operand, const int token, int) {
            if (block < p.blocks) {
                *(uint4 *) (operand + layout.quants(token, lane % chunks)) = bytes;
            }
        });
        __syncwarp();
    }

    // Quants do not depend on a common factor, so the norm's divisor goes into the scales alone.
    if (p.norm_weights) {
        squares = warp_reduce_sum(squares);
        if (lane == 0) {
            warp_squares[warp] = squares;
        }
    }
    __syncthreads();

    float factor = layout.token_unit;
    if (p.norm_weights) {
        const float inverse_rms = rsqrtf(warp_reduce_sum(lane < warps ? warp_squares[lane] : 0.0f) / (p.blocks * weights) + p.norm_eps);
        factor *= inverse_rms;
        if (has_transform && p.transform.normalized) {
            store_normalized(p, at.y, p.blocks * weights, inverse_rms);
        }
    }
    for (int first = warp * WARP_SIZE; first < p.blocks; first += blockDim.x) {
        const int   block = min(first + lane, p.blocks - 1);
        const uint2 found = quantize_scales[block];
        for_each_copy(block, [&](char * operand, const int token, const int copy) {
            if (block == first + lane) {
                *(uint4 *) (operand + layout.preset(token)) = layout.make_preset(found.y);
                *(float *) (operand + layout.scale(token))  = skipped >> copy & 1 ? 0.0f : __uint_as_float(found.x) * factor;
            }
        });
    }
#else
    GGML_UNUSED_VARS(trigger, p, grid);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary
