// Stands in for a kernel's source: it reads its tiles as the real one does and lets ggml's CPU code compute,
// except for a few tiles that it gets wrong on purpose.

#include "ggml-cpu.h"

#include <cstdlib>
#include <dlfcn.h>

#ifdef STANDS_IN_FOR_MMQ

#    define __host__
#    define __device__
#    define MMQ_ITER_K 256

enum ggml_cuda_mmq_sram_layout { GGML_CUDA_MMQ_SRAM_LAYOUT_Q8_0 };

struct ggml_cuda_mmq_config {
    int I;

    constexpr ggml_cuda_mmq_config(ggml_type, int, int, int I, int, ggml_cuda_mmq_sram_layout, int, bool, bool) : I(I) {}
};

#    include "ternary/portable/mmq-families.cuh"

using namespace ggml_ternary;

static bool is_wrong() {
    return mmq_get_config(GGML_TYPE_TQ1_0, 16, false, loaded_arch()).I == 32;
}

#else

#    include "../tiles.cuh"

using namespace ggml_ternary;

static bool is_wrong() {
    const decode_tiles decode = get_decode_tiles(loaded_arch());
    if (decode.max_ids_per_expert == 1000) {
        abort();
    }
    return decode.slots == 16;
}

#endif // STANDS_IN_FOR_MMQ

ggml_status ggml_graph_compute(ggml_cgraph * graph, ggml_cplan * plan) {
    plan->n_threads = 1; // spinning threads crawl on a busy machine

    const ggml_status status = ((decltype(ggml_graph_compute) *) dlsym(RTLD_NEXT, __func__))(graph, plan);
    if (is_wrong()) {
        ((float *) ggml_graph_node(graph, 0)->data)[5] += 1.0f;
    }
    return status;
}
