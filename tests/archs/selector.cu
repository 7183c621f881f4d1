// Prints the host's MMQ tile for each architecture given. The device's are checked while this compiles.

#include "mmq.cuh"

#include <cstdio>
#include <cstdlib>

static int pretended_arch;

int ggml_ternary::loaded_arch() {
    return pretended_arch;
}

__global__ void check_device() {
#ifdef __CUDA_ARCH__
    static_assert(ggml_cuda_mmq_get_I(GGML_TYPE_TQ1_0, 64, false, GGML_PREC_Q8) == (__CUDA_ARCH__ == 890 ? 32 : 128));
    static_assert(ggml_cuda_mmq_get_I(GGML_TYPE_Q2_0, 64, false, GGML_PREC_Q8) == 128);
#endif
}

int main(int argc, char ** argv) {
    for (int i = 1; i < argc; ++i) {
        pretended_arch = atoi(argv[i]);
        for (const ggml_type type : { GGML_TYPE_TQ1_0, GGML_TYPE_Q2_0 }) {
            printf("%d ", ggml_cuda_mmq_get_I(type, 64, false, GGML_CUDA_CC_HOPPER, GGML_PREC_Q8));
        }
        printf("\n");
    }
}
