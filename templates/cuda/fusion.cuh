#pragma once

#include "mul-mat.cuh"

#include <functional>

// Keeps a tensor allocated until a node has run.
using ternary_keeper = std::function<void(ggml_tensor * tensor, ggml_tensor * until)>;

#ifdef GGML_CUDA_TERNARY_MMA

// Arranges the nodes around products of ternary weights for fusion. Must precede allocation.
void ggml_cuda_ternary_optimize(ggml_cgraph * graph, const ternary_keeper & keep);

// Runs as many nodes from `first` on as one fusion takes, and returns their number.
int ggml_cuda_ternary_fuse(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);

// Moves products that share their input next to each other.
void ternary_group_products(ggml_cgraph * graph);

// Keeps the results of products from taking the place of a fused norm's input, where nothing else needs it, as in BitNet.
void ternary_keep_norm_inputs(const ggml_cgraph * graph, const ternary_keeper & keep);

// [RMS_NORM, MUL], up to three of (MUL_MAT [MUL] [ADD] or MUL_MAT_ID) with one input, [GLU of two of them].
int ternary_fuse_products(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);

#else

static inline void ggml_cuda_ternary_optimize(ggml_cgraph *, const ternary_keeper &) {}

static inline int ggml_cuda_ternary_fuse(ggml_backend_cuda_context &, const ggml_cgraph *, int) {
    return 0;
}

#endif // GGML_CUDA_TERNARY_MMA
