#pragma once

// The kernel that turns activations into the prefill kernel's operands.

#include "../product/activations.cuh"
#include "operand.cuh"
#include "routing.cuh"

namespace ggml_ternary {

constexpr int QUANTIZE_WARPS      = 16;   // at most
constexpr int QUANTIZE_BATCH      = 512;  // activations that a warp keeps in flight
constexpr int QUANTIZE_MAX_BLOCKS = 4096; // in a row, for their scales to fit into shared memory

struct quantize_grid {
    uint3          tokens; // for fastdiv
    uint3          width;  // for fastdiv
    int            copies; // columns in a row that have the same activations: those of one token's experts
    routing_tables routes; // only with experts
    char *         operands;
};

// A CUDA block takes one column, or several copies of it. Its dynamic shared memory has a uint2 for each block.
template <ggml_type type>
__launch_bounds__(QUANTIZE_WARPS * WARP_SIZE, 2)
static __global__ void ternary_quantize(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p, const quantize_grid grid) {
#ifdef AMPERE_MMA_AVAILABLE
    using activations = activation_fragment<type>;

    constexpr int weights = format_traits<type>::weights;
    constexpr int batch   = QUANTIZE_BATCH / weights;
    constexpr int chunks  = weights / 16;
    static_assert(batch * chunks == WARP_SIZE, "each lane writes one chunk of a batch");

    extern __shared__ uint2 quantize_scales[]; // and corrections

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
    if (!p.ids) {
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
#pragma unroll 1
    for (int first = warp; first < p.blocks; first += batch * warps) {
        activations values[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            if (first + i * warps < p.blocks) {
                values[i].template load<true>(x, first + i * warps);
            }
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            const int block = first + i * warps;
            if (block >= p.blocks) {
                break;
            }
            if (p.norm_weights) {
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
        if (p.ids && first == warp) {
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

        const int   block = first + lane / chunks * warps;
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
        factor *= rsqrtf(warp_reduce_sum(lane < warps ? warp_squares[lane] : 0.0f) / (p.blocks * weights) + p.norm_eps);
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
