#pragma once

// Groups the columns of a MUL_MAT_ID into batches that share an expert, so that the host never has to wait for the ids.
// One CTA does a counting sort, in which each expert gets whole batches:
//
//   ids of the columns   2 0 2 2 0 2 2                batch_experts   |    0    |    2    |    2    |     for a width of 4
//   places               4 0 5 6 1 7 8                batch_columns   | 1 4 - - | 0 2 3 5 | 6 - - - |

#include "../product/product.cuh"

namespace ggml_ternary::prefill {

constexpr int ROUTING_THREADS = 1024; // and so the most experts

struct routing_tables {
    int * batch_count;
    int * batch_experts;
    int * batch_columns; // for each token of each batch; negative where an expert has run out of them
    int * places;        // where each column is in batch_columns
};

// The order within an expert varies from run to run. Results do not, since no column's sum depends on its neighbours.
// Scattered writes are slow from a single SM, so ternary_quantize is left to enter each column into batch_columns.
__launch_bounds__(ROUTING_THREADS)
static __global__ void ternary_route(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT product_desc p, const routing_tables routes,
                                     const int width) {
#ifdef AMPERE_MMA_AVAILABLE
    __shared__ int counts[ROUTING_THREADS]; // of each expert's columns, and later its next free place
    __shared__ int warp_batches[ROUTING_THREADS / WARP_SIZE];
    static_assert(ROUTING_THREADS == WARP_SIZE * WARP_SIZE, "each lane reads one warp's total");

    counts[threadIdx.x] = 0;
    __syncthreads();
    ggml_cuda_pdl_sync();
    trigger(); // only now, so that ternary_quantize can read the activations while this kernel runs (rule 5 of PDL)

    // A skipped slot goes with the first expert, and ternary_quantize gives it a scale of zero.
#pragma unroll 4
    for (int column = threadIdx.x; column < p.channels; column += ROUTING_THREADS) {
        atomicAdd(&counts[max(p.channel_expert(column), 0)], 1);
    }
    __syncthreads();

    // Each thread now stands for an expert. A prefix sum over their numbers of batches gives the end of its own.
    const int warp  = threadIdx.x / WARP_SIZE;
    const int lane  = threadIdx.x % WARP_SIZE;
    const int count = counts[threadIdx.x];
    const int own   = (count + width - 1) / width;

    int end = warp_prefix_inclusive_sum(own);
    if (lane == WARP_SIZE - 1) {
        warp_batches[warp] = end;
    }
    __syncthreads();
    end += warp_reduce_sum(lane < warp ? warp_batches[lane] : 0);

    for (int batch = end - own; batch < end; ++batch) {
        routes.batch_experts[batch] = threadIdx.x;
    }
    const int batches = warp_reduce_sum(warp_batches[lane]);
    if (threadIdx.x == 0) {
        *routes.batch_count = batches;
    }
    for (int place = threadIdx.x; place < batches * width; place += ROUTING_THREADS) {
        routes.batch_columns[place] = -1;
    }
    counts[threadIdx.x] = (end - own) * width;
    __syncthreads();

#pragma unroll 4
    for (int column = threadIdx.x; column < p.channels; column += ROUTING_THREADS) {
        routes.places[column] = atomicAdd(&counts[max(p.channel_expert(column), 0)], 1);
    }
#else
    GGML_UNUSED_VARS(trigger, p, routes, width);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::prefill
