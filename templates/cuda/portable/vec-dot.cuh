#pragma once

#include "../../vecdotq.cuh"
#include "dequantize.cuh"

namespace ggml_ternary {

// A lane's activations are five times the bytes of its weights, so several rows share each load of them.
// On AMD GPUs that would take three times the registers that Q2_0 needs.
#ifdef GGML_USE_HIP
constexpr int MMVQ_ROWS         = 1;
constexpr int MMVQ_SMALL_K_ROWS = 1;
#else
constexpr int MMVQ_ROWS         = 4;
constexpr int MMVQ_SMALL_K_ROWS = 2;
#endif // GGML_USE_HIP

// Whether one token's matrix has too few rows to fill the GPU with CTAs of one warp and four rows. It then gets CTAs of two warps and
// two rows, through MMVQ's `small_k` variant. A gate doubles a warp's work, which raises the limit. The numbers were timed on an H100.
static inline bool mmvq_has_few_rows(const int64_t rows, const int blocks_per_row, const int blocks_per_warp, const bool has_gate) {
    const int nsm = ggml_cuda_info().devices[ggml_cuda_get_device()].nsm;
    return blocks_per_row > blocks_per_warp && rows < (has_gate ? 64 : 24) * nsm;
}

// MMVQ gives a block to qi / ratio lanes, and steps iqs by the ratio. The traits may be the tree's own, with another qi.
template <ggml_type type>
constexpr int vec_dot_ratio = ggml_cuda_type_traits<type>::qi / DECODER_LANES;

// One lane's quarter of block kbx. No pointer is __restrict__, which would let its loads move above the caller's PDL wait.
template <ggml_type type>
static __device__ __forceinline__ float vec_dot_q8_1(const void * vbq, const block_q8_1 * bq8_1, const int & kbx, const int & iqs) {
    using format = format_traits<type>;

    static_assert(ggml_cuda_type_traits<type>::qi % DECODER_LANES == 0, "the lanes cannot share a block evenly");

    constexpr int words_per_q8_1   = QI8_1 / DECODER_LANES;
    constexpr int minus_zero_point = int(uint8_t(-format::zero_point) * 0x01010101u);

    const uint8_t * block = block_at<type>(vbq, kbx);
    const int       lane  = lane_for_block<type>(iqs / vec_dot_ratio<type>, kbx);

    uint32_t digits[format::words];
    format::decode(block, lane, digits);

    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < format::words / words_per_q8_1; ++i) {
#ifdef GGML_USE_HIP
        // Otherwise the scheduler starts the loads of every token at once, and each needs a register until it is used.
        if (i % 2 == 0) {
            __builtin_amdgcn_sched_barrier(0);
        }
#endif // GGML_USE_HIP
        int u[words_per_q8_1];

        // Q8_1's own sum is FP16 and can overflow. This one is exact, and the rows of a CTA share it.
        int sumi = 0;
#pragma unroll
        for (int j = 0; j < words_per_q8_1; ++j) {
            u[j] = get_int_b4(bq8_1[i].qs, j * DECODER_LANES + lane);
            sumi = ggml_cuda_dp4a(minus_zero_point, u[j], sumi);
        }
#pragma unroll
        for (int j = 0; j < words_per_q8_1; ++j) {
            sumi = ggml_cuda_dp4a(digits[i * words_per_q8_1 + j], u[j], sumi);
        }
        sum += __low2float(bq8_1[i].ds) * sumi;
    }
    return block_scale<type>(block) * sum;
}

// MMVQ computes all rows of a CTA and drops those that lie past the end of the matrix. They must not be read,
// so they repeat the CTA's first row. `offset` leads from that row to `row`.
template <ggml_type type>
static __device__ __forceinline__ uint32_t offset_in_bounds(const uint32_t offset, const uint32_t row, const uint32_t nrows) {
    return !has_portable_kernels(type) || row < nrows ? offset : 0;
}

} // namespace ggml_ternary
