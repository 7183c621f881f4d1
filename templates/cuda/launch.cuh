#pragma once

// How the kernels of this folder are launched, and the rule that makes programmatic dependent launch (PDL) safe.
//
// With PDL a kernel may start as soon as every CTA of the one before it has triggered or exited. It then calls
// ggml_cuda_pdl_sync, which waits until that kernel has ended and its writes are visible. The rule:
//
//  1. A kernel of ours triggers only if the next launch is ours too. Another kernel may read its input ahead of its wait,
//     because the compiler may move loads through __restrict__ pointers. It therefore starts only when ours has exited.
//  2. Before its wait, a kernel of ours writes no global memory, and reads only what no kernel writes: weights.
//     It may read more as a guess, which it checks after the wait. Such loads bypass L1, so that no stale line stays there.
//  3. Some thread of every launch waits. So when a launch has ended, all earlier ones have too.
//  4. No pointer to what a kernel writes is __restrict__ or read with __ldg, so no load moves above a wait.
//  5. A kernel that triggers only after its own wait lets the next one read, early, what was written before both.
//     Both kernels say so where they rely on it.
//
// launch_queue enforces the first point. It holds each launch back until it knows what comes next.
// Reordering a graph also gives llama.cpp's kernels new neighbours; fusion/engine.cu has the fence for that.

#include "../common.cuh"

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

// Lets a kernel take the address of a parameter without copying it. Older GPUs lack it, and get only stubs.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= GGML_CUDA_CC_VOLTA
#define TERNARY_GRID_CONSTANT __grid_constant__
#else
#define TERNARY_GRID_CONSTANT
#endif // !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= GGML_CUDA_CC_VOLTA

namespace ggml_ternary {

static constexpr __host__ __device__ int ceil_div(const int a, const int b) {
    return (a + b - 1) / b;
}

// Weights that the next launches read first. A kernel that has issued its own last loads may prefetch them into L2.
struct next_weights {
    static constexpr int max_ranges = 3;

    const char * starts[max_ranges];
    int          bytes_per_sm[max_ranges]; // a multiple of 16; 0 for a range that is not used
};

// The first parameter of every kernel. Calling it lets the next launch start, if that is allowed.
struct pdl_trigger {
    bool         next_is_ours;
    next_weights next;

    __device__ __forceinline__ void operator()() const {
        if (next_is_ours) {
            ggml_cuda_pdl_lc();
        }
    }
};

// Lets a kernel have all of an SM's shared memory. An SM that has to change its split between L1 and shared memory first waits
// for the CTAs on it, so all kernels that are to overlap ask for the same split.
template <auto kernel>
static void allow_max_shared_memory(const int device) {
    static std::once_flag done[GGML_CUDA_MAX_DEVICES];
    std::call_once(done[device], [&] {
        cudaFuncAttributes attributes;
        CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
        const int dynamic_bytes = ggml_cuda_info().devices[device].smpbo - attributes.sharedSizeBytes;
        CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes));
        CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
    });
}

// An unbroken run of our launches on the context's stream. Nothing else may use that stream while the queue exists.
class launch_queue {
  public:
    // What a launcher may assume of the launch before its own. It affects speed only.
    struct predecessor {
        bool is_product  = false;
        bool leaves_room = false; // on each SM, for a CTA of the decode kernel
    };

    ggml_backend_cuda_context & ctx;
    predecessor                 previous;

    explicit launch_queue(ggml_backend_cuda_context & ctx) : ctx(ctx) {}

    launch_queue(const launch_queue &) = delete;

    ~launch_queue() {
        GGML_ASSERT(!owes_launch);
        issue_pending(false);
        free_scratch();
    }

    const auto & device() const { return ggml_cuda_info().devices[ctx.device]; }

    template <typename... Params, typename... Args>
    void launch(void (*kernel)(pdl_trigger, Params...), const dim3 grid, const dim3 threads, const size_t shared_bytes,
                const Args &... args) {
        const ggml_cuda_kernel_launch_params params(grid, threads, shared_bytes, ctx.stream());
        hold([=](const pdl_trigger trigger) { ggml_cuda_kernel_launch(kernel, params, trigger, Params(args)...); });
    }

    // The same, with clusters of `cluster_ctas` along grid.x. Needs Hopper or later.
    template <typename... Params, typename... Args>
    void launch_in_clusters(void (*kernel)(pdl_trigger, Params...), const unsigned cluster_ctas, const dim3 grid, const dim3 threads,
                            const size_t shared_bytes, const Args &... args) {
        hold([=, stream = ctx.stream()](const pdl_trigger trigger) {
            cudaLaunchAttribute attributes[2] = {};
            attributes[0].id                  = cudaLaunchAttributeClusterDimension;
            attributes[0].val.clusterDim      = { cluster_ctas, 1, 1 };
            attributes[1].id                  = cudaLaunchAttributeProgrammaticStreamSerialization;
#ifdef GGML_CUDA_USE_PDL
            attributes[1].val.programmaticStreamSerializationAllowed = ggml_cuda_kernel_can_use_pdl((const void *) kernel);
#endif // GGML_CUDA_USE_PDL
            const cudaLaunchConfig_t config = { grid, threads, shared_bytes, stream, attributes, unsigned(std::size(attributes)) };
            CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, trigger, Params(args)...));
        });
    }

    // Memory for the launches up to the next call of expire_scratch. Whoever asks for it must launch.
    template <typename T>
    T * scratch(const size_t count) {
        if (scratch_expired) {
            issue_pending(true); // the pool may return freed memory to the driver
            free_scratch();
        }
        owes_launch = true;
        buffers.push_back(std::make_unique<ggml_cuda_pool_alloc<char>>(ctx.pool(), count * sizeof(T)));
        return (T *) buffers.back()->get();
    }

    // Tells the launch that is being held back what comes after it.
    void announce(const next_weights & next) { announced = next; }

    void expire_scratch() { scratch_expired = !buffers.empty(); }

  private:
    std::function<void(pdl_trigger)>                         pending;
    std::vector<std::unique_ptr<ggml_cuda_pool_alloc<char>>> buffers;
    next_weights                                             announced       = {};
    bool                                                     scratch_expired = false;
    bool                                                     owes_launch     = false;

    void hold(std::function<void(pdl_trigger)> launch) {
        issue_pending(true);
        pending     = std::move(launch);
        previous    = {};
        owes_launch = false;
    }

    void issue_pending(const bool next_is_ours) {
        if (pending) {
            pending({ next_is_ours, announced });
            pending = nullptr;
        }
        announced = {};
    }

    // The pool takes buffers back in reverse order only.
    void free_scratch() {
        while (!buffers.empty()) {
            buffers.pop_back();
        }
        scratch_expired = false;
    }
};

} // namespace ggml_ternary
