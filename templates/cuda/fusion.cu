#include "fusion.cuh"
#include "tiles.cuh"

// GPUs without the tensor-core kernels keep llama.cpp's own graph from end to end.
static bool ternary_fusion_enabled() {
    static const char * disabled = getenv("GGML_CUDA_DISABLE_FUSION");
    return !(disabled && atoi(disabled)) && ternary_get_decode_tiles(ternary_loaded_arch()).slots > 0;
}

void ggml_cuda_ternary_optimize(ggml_cgraph * graph, const ternary_keeper & keep) {
    if (ternary_fusion_enabled()) {
        ternary_group_products(graph);
        ternary_keep_norm_inputs(graph, keep);
    }
}

int ggml_cuda_ternary_fuse(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, const int first) {
    if (!ternary_fusion_enabled()) {
        return 0;
    }
    return ternary_fuse_products(ctx, graph, first);
}
