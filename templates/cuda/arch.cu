#include "common.cuh"
#include "ternary/arch.cuh"

#include <mutex>

namespace ggml_ternary {

void log_path(const char * path) {
    static std::once_flag logged[GGML_CUDA_MAX_DEVICES];

    const int device = ggml_cuda_get_device();
    std::call_once(logged[device], [&] { GGML_LOG_INFO("ggml_ternary: %s%d takes the %s\n", GGML_CUDA_NAME, device, path); });
}

#if defined(GGML_USE_HIP) || defined(GGML_USE_MUSA)

int loaded_arch() {
    return 0;
}

#else

static __global__ void arch_probe() {}

// ggml_cuda_highest_compiled_arch can be wrong: a build for 80-virtual and 89-real runs compute_80 on Hopper, not sm_89.
int loaded_arch() {
    static std::once_flag asked[GGML_CUDA_MAX_DEVICES];
    static int            archs[GGML_CUDA_MAX_DEVICES];

    const int device = ggml_cuda_get_device();
    std::call_once(asked[device], [&] {
        cudaFuncAttributes attributes;
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, arch_probe));
        archs[device] = 10 * attributes.ptxVersion;
    });
    return archs[device];
}

#endif // defined(GGML_USE_HIP) || defined(GGML_USE_MUSA)

} // namespace ggml_ternary
