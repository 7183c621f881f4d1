// Stands in front of libggml: logs the graphs that it is given, and misbehaves on request for one weight type.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ggml-backend.h"
#include "ggml-cpu.h"

int cudaRuntimeGetVersion(int * version) {
    *version = 12080;
    return 0;
}

// Whether the environment variable `fault` names the type of this op's weights.
static bool asked_to(const char * fault, const struct ggml_tensor * op) {
    const char * type = getenv(fault);
    return type && strcmp(type, ggml_type_name(op->src[0]->type)) == 0;
}

bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor * op) {
    __typeof__(ggml_backend_dev_supports_op) * real = dlsym(RTLD_NEXT, __func__);
    return !asked_to("SPY_REFUSE", op) && real(device, op);
}

// Rewrites the log, so that it ends up describing the last graph: the one that was timed.
static void log_graph(const char * path, struct ggml_cgraph * graph) {
    FILE * log = fopen(path, "w");
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const struct ggml_tensor * op = ggml_graph_node(graph, i);
        fprintf(log, "{\"op\": \"%s\", \"weights\": \"%p\", \"marked\": %d, \"input\": \"%p\", \"input_data\": %zu, ",
                ggml_op_name(op->op), op->src[0]->data,
                ggml_backend_buffer_get_usage(op->src[0]->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS,
                (void *) op->src[1], (size_t) op->src[1]->data);
        fprintf(log, "\"input_shape\": [%d, %d, %d], \"portable\": %d}\n", (int) op->src[1]->ne[0],
                (int) op->src[1]->ne[1], (int) op->src[1]->ne[2], getenv("GGML_CUDA_TERNARY_PORTABLE") != NULL);
    }
    fclose(log);
}

enum ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, struct ggml_cgraph * graph) {
    __typeof__(ggml_backend_graph_compute_async) * real = dlsym(RTLD_NEXT, __func__);
    const struct ggml_tensor * op = ggml_graph_node(graph, 0);
    ggml_backend_cpu_set_n_threads(backend, 1);  // spinning threads crawl on a busy machine
    if (getenv("SPY_LOG")) {
        log_graph(getenv("SPY_LOG"), graph);
    }
    if (asked_to("SPY_CRASH", op)) {
        fprintf(stderr, "CUDA error: an illegal memory access was encountered\n");
        abort();
    }
    if (asked_to("SPY_HANG", op)) {
        sleep(60);
    }
    return asked_to("SPY_IDLE", op) ? GGML_STATUS_SUCCESS : real(backend, graph);
}
