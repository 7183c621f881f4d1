#pragma once

// Where llama.cpp's MMVQ and MMQ hand a product to the tensor-core kernels.

#include "../../common.cuh"
#include "../arch.cuh"
#include "../formats/formats.cuh"

#if !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA) && CUDART_VERSION >= 12000
#define GGML_CUDA_TERNARY_MMA
#endif // !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA) && CUDART_VERSION >= 12000

namespace ggml_ternary {

#ifdef GGML_CUDA_TERNARY_MMA

// Runs a MUL_MAT or MUL_MAT_ID of ternary weights. Returns false, having launched nothing, if it is left to the caller.
bool mul_mat(ggml_backend_cuda_context & ctx, const ggml_tensor * src0, const ggml_tensor * src1, const ggml_tensor * ids,
             ggml_tensor * dst, const ggml_cuda_mm_fusion_args_host * fusion = nullptr);

#else

template <typename... Rest>
static bool mul_mat(ggml_backend_cuda_context &, const ggml_tensor * src0, const Rest &...) {
    if (is_ternary(src0->type)) {
        log_path("portable path, since the tensor-core kernels need CUDA 12");
    }
    return false;
}

#endif // GGML_CUDA_TERNARY_MMA

} // namespace ggml_ternary
