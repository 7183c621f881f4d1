// Small kernels with faults to order, for the rungs that read nvcc's output.

#include <cstdio>

#ifndef FACTOR
#define FACTOR 3
#endif

static __device__ int twice(int x) {
    return 2 * x;
}

// With a private function as a template argument, the kernel's name holds hashes of this file.
template <int (*function)(int)> __global__ void scale(int * x) {
    x[threadIdx.x] = FACTOR * function(x[threadIdx.x]);
}

template __global__ void scale<twice>(int *);

#ifndef NO_STUB
#ifdef LINES_INSERTED
#line 1000
#endif
__global__ void stub() {
    printf("%s:%d: no device code\n", __FILE__, __LINE__);
    __trap();
}
#endif

#ifdef PATCHED
extern const char symbol[] = "ggml_ternary_series formats=tq1_0";

// 1024 threads twice over leave each only 32 registers.
__global__ void __launch_bounds__(1024, 2) ternary_sum(volatile float * x) {
#ifdef WARNING
    int unused;
#endif
    float values[PATCHED];
#pragma unroll
    for (int i = 0; i < PATCHED; i++) {
        values[i] = x[i];
    }
#pragma unroll
    for (int i = 0; i < PATCHED; i++) {
        x[i] = values[PATCHED - 1 - i];
    }
}
#endif
