// One token's product with the output matrix of a ternary model, where that matrix is a K-quant, as llama-quantize leaves it.
//
// Beside ternary layers this one product is up to a fifth of a token's time. MMVQ starts a CTA for each row of the vocabulary, which
// is too little work to keep HBM busy. This kernel has llama.cpp's own dot products and rounding, but its CTAs stay:
//
//   x --each CTA quantizes it to Q8_1--> shared memory        a warp takes four rows at a time, and its lanes split them along k
//
// Shared memory holds nothing else.

#include "../../vecdotq.cuh"
#include "../fusion/fusion.cuh"

namespace ggml_ternary {

constexpr int LOGITS_WARPS       = 8;
constexpr int LOGITS_WARP_ROWS   = 4;
constexpr int LOGITS_CTAS_PER_SM = 4;
constexpr int LOGITS_MAX_LENGTH  = 16384; // of a row, so that four CTAs fit into any SM's shared memory

// A matrix with fewer rows is done before the CTAs have earned their quantizing back.
constexpr int LOGITS_MIN_ROWS = 16384;

static_assert(QK8_1 == WARP_SIZE, "a warp quantizes a block of activations, a value for each lane");

template <ggml_type type, int ratio, auto vec_dot>
__launch_bounds__(LOGITS_WARPS * WARP_SIZE, LOGITS_CTAS_PER_SM)
static __global__ void ternary_logits(const pdl_trigger trigger, const void * weights, const float * x, float * dst, const int rows,
                                      const int blocks_per_row) {
    using traits = ggml_cuda_type_traits<type>;

    constexpr int block_lanes = traits::qi / ratio;
    constexpr int x_blocks    = traits::qk / QK8_1; // for each block of weights
    static_assert(WARP_SIZE % block_lanes == 0, "a warp takes whole blocks");

    extern __shared__ block_q8_1 logits_x[];

    const int warp = threadIdx.x / WARP_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;

    trigger();
    ggml_cuda_pdl_sync();
#pragma unroll 4
    for (int block = warp; block < blocks_per_row * x_blocks; block += LOGITS_WARPS) {
        const float value = x[block * QK8_1 + lane];
        const float scale = warp_reduce_max(fabsf(value)) / 127;

        logits_x[block].qs[lane] = scale == 0.0f ? 0 : int8_t(roundf(value / scale));
        logits_x[block].ds       = make_half2(scale, warp_reduce_sum(value));
    }
    __syncthreads();

    const int warps = gridDim.x * LOGITS_WARPS;
    for (int first = (blockIdx.x * LOGITS_WARPS + warp) * LOGITS_WARP_ROWS; first < rows; first += warps * LOGITS_WARP_ROWS) {
        float sums[LOGITS_WARP_ROWS] = {};
        for (int block = lane / block_lanes; block < blocks_per_row; block += WARP_SIZE / block_lanes) {
#pragma unroll
            for (int i = 0; i < LOGITS_WARP_ROWS; ++i) {
                const int row = min(first + i, rows - 1);
                sums[i] += vec_dot(weights, logits_x + block * x_blocks, row * blocks_per_row + block, lane % block_lanes * ratio);
            }
        }
#pragma unroll
        for (int i = 0; i < LOGITS_WARP_ROWS; ++i) {
            const float sum = warp_reduce_sum(sums[i]);
            if (lane == 0 && first + i < rows) {
                dst[first + i] = sum;
            }
        }
    }
}

class logits : public fusion {
    const ggml_tensor * product = nullptr;

    template <ggml_type type, int ratio, auto vec_dot>
    bool launch_for(launch_queue & queue) const {
        const ggml_tensor * weights = product->src[0];
        if (weights->type != type) {
            return false;
        }
        queue.launch(ternary_logits<type, ratio, vec_dot>, LOGITS_CTAS_PER_SM * queue.device().nsm, LOGITS_WARPS * WARP_SIZE,
                     weights->ne[0] / QK8_1 * sizeof(block_q8_1), weights->data, (const float *) product->src[1]->data,
                     (float *) product->data, weights->ne[1], weights->ne[0] / ggml_blck_size(type));
        return true;
    }

  public:
    // The engine looks only at graphs that have ternary products.
    static bool is_anchor(const ggml_tensor * node) {
        return node->op == GGML_OP_MUL_MAT && ggml_is_quantized(node->src[0]->type) && !is_ternary(node->src[0]->type) &&
               node->ne[0] >= LOGITS_MIN_ROWS;
    }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        const ggml_tensor * weights = anchor->src[0];

        product = anchor;
        if (!is_constant(weights) || !ggml_is_matrix(weights) || !ggml_is_contiguous(weights) || weights->ne[0] > LOGITS_MAX_LENGTH ||
            ggml_nelements(weights) / ggml_blck_size(weights->type) > INT_MAX || !nodes.claim(anchor, { 2, params(0) })) {
            return false;
        }
        nodes.mark_output(anchor);
        return true;
    }

    bool launch(launch_queue & queue) const override {
        const ggml_tensor * x = product->src[1];
        return x->type == GGML_TYPE_F32 && ggml_is_vector(x) && ggml_is_contiguous(x) &&
               (launch_for<GGML_TYPE_Q4_K, VDR_Q4_K_Q8_1_MMVQ, vec_dot_q4_K_q8_1>(queue) ||
                launch_for<GGML_TYPE_Q6_K, VDR_Q6_K_Q8_1_MMVQ, vec_dot_q6_K_q8_1>(queue));
    }
};

extern const fusion_kind logits_fusion = kind_of<logits>();

} // namespace ggml_ternary
