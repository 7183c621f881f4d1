// The weighted sum of a token's ternary experts, and the residual:
//
//   MUL_MAT_ID's result -> MUL by the weights -> an ADD for each further expert, of views -> [ADD residual]
//
// A thread adds up four neighbouring values of one token, in the graph's order. It needs no shared memory.

#include "../fusion/fusion.cuh"
#include "../product/transform.cuh"

namespace ggml_ternary {

constexpr int EXPERT_SUM_THREADS = 128;

struct expert_sum_desc {
    const float4 * experts;
    const float *  weights;
    const float4 * residual; // or null
    float4 *       dst;
    int            used;
    int            row_vectors;
};

__launch_bounds__(EXPERT_SUM_THREADS)
static __global__ void ternary_sum_experts(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT expert_sum_desc s) {
    constexpr int in_flight = 8;

    trigger();
    ggml_cuda_pdl_sync();

    const int64_t token = blockIdx.x;
    const int     i     = blockIdx.y * EXPERT_SUM_THREADS + threadIdx.x;
    if (i >= s.row_vectors) {
        return;
    }
    const float4 residual = s.residual ? s.residual[token * s.row_vectors + i] : float4{};

    float4 sum = {};
    for (int first = 0; first < s.used; first += in_flight) {
        float4 terms[in_flight];
#pragma unroll
        for (int j = 0; j < in_flight; ++j) {
            const int64_t slot = token * s.used + first + j;
            terms[j]           = first + j < s.used ? s.experts[slot * s.row_vectors + i] * s.weights[slot] : float4{};
        }
#pragma unroll
        for (const float4 & term : terms) {
            sum = sum + term;
        }
    }
    s.dst[token * s.row_vectors + i] = sum + residual;
}

class expert_sum : public fusion {
    const ggml_tensor * weighted = nullptr;
    const ggml_tensor * residual = nullptr;
    const ggml_tensor * result   = nullptr;

    bool is_expert(const ggml_tensor * view, const int index) const {
        return view->op == GGML_OP_VIEW && view->src[0] == weighted && ggml_is_matrix(view) && view->ne[0] == weighted->ne[0] &&
               view->ne[1] == weighted->ne[2] && view->nb[1] == weighted->nb[2] && view->view_offs == index * weighted->nb[1];
    }

  public:
    static bool is_anchor(const ggml_tensor * node) {
        return node->op == GGML_OP_MUL && node->src[0]->op == GGML_OP_MUL_MAT_ID && is_ternary_product(node->src[0]);
    }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        const ggml_tensor * weights = anchor->src[1];

        weighted = anchor;
        if (weights->type != GGML_TYPE_F32 || !ggml_is_contiguous(weights) || weights->ne[0] != 1 ||
            ggml_nrows(weights) != ggml_nrows(anchor) || anchor->ne[0] % 4 != 0 || anchor->ne[1] < 2 || !nodes.claim(anchor, { 2 })) {
            return false;
        }
        for (int index = 1; index < anchor->ne[1]; ++index) {
            const ggml_tensor * sum = nodes.reader(anchor, GGML_OP_ADD, [&](const ggml_tensor * node) {
                return is_expert(node->src[1], index) && (result ? node->src[0] == result : is_expert(node->src[0], 0));
            });
            if (!nodes.claim(sum, { 2 })) {
                return false;
            }
            result = sum;
        }

        const ggml_tensor * last   = nodes.has_one_reader(result) ? nodes.reader(result, GGML_OP_ADD) : nullptr;
        const ggml_tensor * addend = last ? other_operand(last, result) : nullptr;
        if (addend && addend->type == GGML_TYPE_F32 && ggml_are_same_shape(addend, result) && ggml_is_contiguous(addend) &&
            nodes.precedes(addend, anchor) && nodes.claim(last, { 2 })) {
            residual = addend;
            result   = last;
        }
        nodes.mark_output(result, residual);
        return ggml_is_contiguous(result);
    }

    bool launch(launch_queue & queue) const override {
        expert_sum_desc s;
        s.experts     = (const float4 *) weighted->src[0]->data;
        s.weights     = (const float *) weighted->src[1]->data;
        s.residual    = residual ? (const float4 *) residual->data : nullptr;
        s.dst         = (float4 *) result->data;
        s.used        = weighted->ne[1];
        s.row_vectors = weighted->ne[0] / 4;
        if ((uintptr_t(s.experts) | uintptr_t(s.residual) | uintptr_t(s.dst)) % sizeof(float4) != 0) {
            return false;
        }
        allow_max_shared_memory<ternary_sum_experts>(queue.ctx.device);
        queue.launch(ternary_sum_experts, dim3(weighted->ne[2], ceil_div(s.row_vectors, EXPERT_SUM_THREADS)), EXPERT_SUM_THREADS, 0, s);
        return true;
    }
};

extern const fusion_kind expert_sum_fusion = kind_of<expert_sum>();

} // namespace ggml_ternary
