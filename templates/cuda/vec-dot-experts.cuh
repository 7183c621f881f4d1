#pragma once

// Part of mmvq.cu. MMVQ spreads a warp along one row. An expert's down projection has rows of two or three blocks, which would
// leave most lanes idle, so here four lanes take a whole row.

#include "vec-dot.cuh"

constexpr int TERNARY_SHORT_ROWS = WARP_SIZE / TERNARY_LANES; // for each token of a CUDA block

// The strides are MMVQ's: in blocks for x and y, and in elements for dst and ids.
struct ternary_experts_layout {
    int blocks_per_row;
    int nrows;
    int nchannels_y;
    int stride_row_x;
    int stride_col_y;
    int stride_col_dst;
    int stride_channel_x;
    int stride_channel_y;
    int stride_channel_dst;
    int ids_stride;
};

template <ggml_type type>
__launch_bounds__(MMVQ_MAX_BATCH_SIZE * WARP_SIZE, 1)
static __global__ void ternary_short_experts(const void * vx, const block_q8_1 * vy, const int32_t * ids, float * dst,
                                             const ternary_experts_layout l) {
    using format = ternary_format<type>;

    const int lane    = threadIdx.x % TERNARY_LANES;
    const int row     = blockIdx.x * TERNARY_SHORT_ROWS + threadIdx.x / TERNARY_LANES;
    const int channel = blockIdx.y;
    const int token   = threadIdx.y;

    const block_q8_1 * y = vy + channel % l.nchannels_y * l.stride_channel_y + token * l.stride_col_y;

    ggml_cuda_pdl_sync();
    const int first = ids[channel + token * l.ids_stride] * l.stride_channel_x + min(row, l.nrows - 1) * l.stride_row_x;

    float sum = 0.0f;
    for (int block = 0; block < l.blocks_per_row; ++block) {
        sum += vec_dot_ternary_q8_1<type>(vx, y + block * (format::weights / QK8_1), first + block, lane * format::words);
    }
    ggml_cuda_pdl_lc();

    sum = warp_reduce_sum<TERNARY_LANES>(sum);
    if (lane == 0 && row < l.nrows) {
        dst[channel * l.stride_channel_dst + token * l.stride_col_dst + row] = sum;
    }
}

// False, with nothing launched, where MMVQ is quicker or has something to fuse.
template <ggml_type type>
static bool ternary_launch_short_experts(const void * vx, const void * vy, const int32_t * ids,
                                         const ggml_cuda_mm_fusion_args_device & fusion, float * dst, const int tokens, const int channels,
                                         const ternary_experts_layout & l, cudaStream_t stream) {
    if constexpr (ggml_cuda_is_ternary(type)) {
        // One token has so few rows to overlap that a longer walk along each costs more than the idle lanes.
        const bool is_short = l.blocks_per_row * ternary_format<type>::weights < 1024 && (tokens > 1 || l.blocks_per_row <= 4);
        if (ids && is_short && !fusion.gate && !fusion.x_bias) {
            const dim3 blocks((l.nrows + TERNARY_SHORT_ROWS - 1) / TERNARY_SHORT_ROWS, channels);
            ggml_cuda_kernel_launch(ternary_short_experts<type>, ggml_cuda_kernel_launch_params(blocks, dim3(WARP_SIZE, tokens), 0, stream),
                                    vx, (const block_q8_1 *) vy, ids, dst, l);
            return true;
        }
    }
    GGML_UNUSED_VARS(vx, vy, ids, fusion, dst, tokens, channels, l, stream);
    return false;
}
