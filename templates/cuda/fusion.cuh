#pragma once

#include "mul-mat.cuh"

#ifdef GGML_CUDA_TERNARY_MMA

// Moves products of ternary weights that share their input next to each other. Must precede allocation.
void ggml_cuda_ternary_group_products(ggml_cgraph * graph);

// Runs the nodes from `first` on as one product if they match
//   [RMS_NORM, MUL], up to three of (MUL_MAT [ADD] or MUL_MAT_ID) with one input, [GLU of two of them].
// Returns how many nodes it has run.
int ggml_cuda_ternary_fuse(ggml_backend_cuda_context & ctx, const ggml_cgraph * graph, int first);

#else

static inline void ggml_cuda_ternary_group_products(ggml_cgraph *) {}

static inline int ggml_cuda_ternary_fuse(ggml_backend_cuda_context &, const ggml_cgraph *, int) {
    return 0;
}

#endif // GGML_CUDA_TERNARY_MMA
