// The norms, RoPE and cache writes between the products of Q, K and V and attention.

#include "../attention/heads-pattern.cuh"
#include "../fusion/fusion.cuh"

namespace ggml_ternary {

constexpr int HEADS_WARPS = 8;

template <int max_size>
__launch_bounds__(HEADS_WARPS * WARP_SIZE)
static __global__ void ternary_transform_heads(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT qkv_desc qkv) {
    const heads_desc & heads = qkv.heads[blockIdx.z];

    const int token = blockIdx.x;
    const int warps = gridDim.y * HEADS_WARPS;

    int head = blockIdx.y * HEADS_WARPS + threadIdx.x / WARP_SIZE;

    trigger();
    if (head >= heads.count) {
        return;
    }
    head_transform<max_size> own(heads, token, head);
    ggml_cuda_pdl_sync();

    const int64_t row = (heads.cells ? heads.cells[token] : token) * heads.dst_stride;
#pragma unroll 1
    for (; head < heads.count; head += warps, own.advance(warps * heads.head_stride)) {
        own.transform([&](const int i, const float value) {
            if (heads.cells) {
                ((half *) heads.dst)[row + head * heads.size + i] = value;
            } else {
                ((float *) heads.dst)[row + head * heads.size + i] = value;
            }
        });
    }
}

struct heads : fusion {
    heads_pattern pattern;

    static bool is_anchor(const ggml_tensor * node) { return heads_pattern::is_anchor(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        if (!pattern.match(nodes, anchor)) {
            return false;
        }
        // A warp reads its head before it writes it, so a result may take the place of its own input.
        for (int i = 0; i < pattern.count; ++i) {
            nodes.mark_output(pattern.chains[i].result,
                              pattern.chains[i].result->op == GGML_OP_SET_ROWS ? nullptr : pattern.chains[i].input);
        }
        return true;
    }

    bool launch(launch_queue & queue) const override {
        const qkv_desc qkv = pattern.describe();

        int most_heads = 0;
        int largest    = 0;
        for (const heads_desc & each : qkv.heads) {
            most_heads = std::max(most_heads, each.count);
            largest    = std::max(largest, each.size);
        }

        // Setting a warp up costs more than a head does. So once the tokens alone fill the GPU, a warp takes several heads.
        const int  tokens = pattern.chains[0].input->ne[2];
        const bool many   = tokens > queue.device().nsm;
        const dim3 grid(tokens, many ? 1 : ceil_div(most_heads, HEADS_WARPS), pattern.count);
        queue.launch(largest <= MAX_HEAD_SIZE / 2 ? ternary_transform_heads<MAX_HEAD_SIZE / 2> : ternary_transform_heads<MAX_HEAD_SIZE>,
                     grid, HEADS_WARPS * WARP_SIZE, 0, qkv);
        return true;
    }
};

extern const fusion_kind heads_fusion = kind_of<heads>();

} // namespace ggml_ternary
