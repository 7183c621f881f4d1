#pragma once

#include "../common.cuh"

#if !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA) && CUDART_VERSION >= 12000
#define GGML_CUDA_TERNARY_MMA

// Runs a MUL_MAT or MUL_MAT_ID of ternary weights with the tensor-core kernels.
// Returns false, having launched nothing, if they cannot do it or GGML_CUDA_TERNARY_PORTABLE=1 is set.
bool ggml_cuda_ternary_mul_mat(ggml_backend_cuda_context & ctx, const ggml_tensor * src0, const ggml_tensor * src1, const ggml_tensor * ids,
                               ggml_tensor * dst, const ggml_cuda_mm_fusion_args_host * fusion = nullptr);

#else

template <typename... Args>
static bool ggml_cuda_ternary_mul_mat(const Args &...) {
    return false;
}

#endif // !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA) && CUDART_VERSION >= 12000
