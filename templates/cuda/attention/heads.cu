// ternary_transform_heads takes Q, K and V from their products to where attention reads them.
//
//   grid.z: Q, K or V      grid.x: token      grid.y and the CTA's warps: heads
//
//   warp 0: head 0, 8, 16, ...      a step of 8 * grid.y
//   warp 1: head 1, 9, 17, ...
//
// Warps work alone. For a quantized cache, each has shared memory for one head of floats, in which it puts RoPE's pairs in order.

#include "quantize.cuh"

#include <algorithm>

namespace ggml_ternary::attention {

constexpr int HEADS_WARPS = 8;

template <int max_size, bool quantized>
__launch_bounds__(HEADS_WARPS * WARP_SIZE)
static __global__ void ternary_transform_heads(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT qkv_desc qkv) {
    const heads_desc & heads = qkv.heads[blockIdx.z];

    const int token = blockIdx.x;
    const int warp  = threadIdx.x / WARP_SIZE;
    const int step  = gridDim.y * HEADS_WARPS;

    int index = blockIdx.y * HEADS_WARPS + warp;

    trigger();
    if (index >= heads.count) {
        return;
    }
    norm_rope<max_size> head(heads, token, index);
    ggml_cuda_pdl_sync();

    const int64_t row = heads.cells ? heads.cells[token] : token;
#pragma unroll 1
    for (; index < heads.count; index += step, head.advance(step * heads.head_stride)) {
        char * dst = heads.dst_of(row, index);

        const auto store = [&](const int i, const float value) {
            if (heads.dst_type == GGML_TYPE_F16) {
                ((half *) dst)[i] = value;
            } else if (!quantized || heads.dst_type == GGML_TYPE_F32) {
                ((float *) dst)[i] = value;
            }
        };
        head.load();
        if constexpr (quantized) {
            __shared__ float2 scratch[HEADS_WARPS][max_size / 2];
            if (heads.size % SPAN == 0) {
                rotate_and_quantize(head, heads, scratch[warp], dst, [&](const int pair, const float2 values) {
                    store(2 * pair, values.x);
                    store(2 * pair + 1, values.y);
                });
                continue;
            }
        }
        head.apply(store);
    }
}

template <int max_size, bool quantized>
static void launch_heads_instance(launch_queue & queue, const dim3 grid, const qkv_desc & qkv) {
    allow_max_shared_memory<ternary_transform_heads<max_size, quantized>>(queue.ctx.device);
    queue.launch(ternary_transform_heads<max_size, quantized>, grid, HEADS_WARPS * WARP_SIZE, 0, qkv);
}

void launch_heads(launch_queue & queue, const qkv_desc & qkv, const int count, const int tokens) {
    int  most_heads = 0;
    int  largest    = 0;
    bool quantized  = false;
    for (int i = 0; i < count; ++i) {
        most_heads = std::max(most_heads, qkv.heads[i].count);
        largest    = std::max(largest, qkv.heads[i].size);
        quantized  = quantized || qkv.heads[i].is_for_quantized_cache();
    }

    // Setting a warp up costs more than a head does. So once the tokens alone fill the GPU, a warp takes several heads.
    const dim3 grid(tokens, tokens > queue.device().nsm ? 1 : ceil_div(most_heads, HEADS_WARPS), count);

    constexpr int short_head = MAX_HEAD_SIZE / 2;
    if (largest <= short_head) {
        (quantized ? launch_heads_instance<short_head, true> : launch_heads_instance<short_head, false>) (queue, grid, qkv);
    } else {
        (quantized ? launch_heads_instance<MAX_HEAD_SIZE, true> : launch_heads_instance<MAX_HEAD_SIZE, false>) (queue, grid, qkv);
    }
}

} // namespace ggml_ternary::attention
