// Builds small graphs, lets the engine prepare them, allocates them, and prints which nodes each launch would take.
// The engine is included whole, so that one run of nvcc is enough.

#include "ggml-alloc.h"
#include "ggml-cuda/ternary/fusion/engine.cu"
#include "ggml-cuda/ternary/fusion/graph.cu"
#include "ggml-cuda/ternary/fusion/subgraph.cu"
#include "ggml-cuda/ternary/product/describe.cu"


namespace ggml_ternary {

int loaded_arch() {
    return GGML_CUDA_CC_HOPPER;
}

void log_path(const char *) {}

} // namespace ggml_ternary

using namespace ggml_ternary;

constexpr int WIDTH = 512;

struct model {
    ggml_context * weights = ggml_init({ 1 << 20, nullptr, true });
    ggml_context * ctx     = ggml_init({ 1 << 22, nullptr, true });
    ggml_cgraph *  graph   = ggml_new_graph(ctx);
    ggml_tensor *  x       = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, WIDTH, 1);
    ggml_type      type    = GGML_TYPE_TQ1_0;

    ggml_tensor * vector(const int64_t length = WIDTH) { return ggml_new_tensor_1d(weights, GGML_TYPE_F32, length); }

    ggml_tensor * project(ggml_tensor * input) { return ggml_mul_mat(ctx, ggml_new_tensor_2d(weights, type, WIDTH, WIDTH), input); }

    ggml_tensor * norm(ggml_tensor * input) { return ggml_mul(ctx, ggml_rms_norm(ctx, input, 1e-6f), vector(input->ne[0])); }

    ggml_tensor * expand(ggml_tensor * node) {
        ggml_build_forward_expand(graph, node);
        return node;
    }

    // Two products of one norm, with another op between them.
    ggml_tensor * two_products() {
        ggml_tensor * input = norm(x);
        expand(ggml_neg(ctx, project(input)));
        expand(ggml_abs(ctx, project(input)));
        return input;
    }

    // Returns the ROPE of Q and the FLASH_ATTN_EXT.
    std::pair<ggml_tensor *, ggml_tensor *> attention(const ggml_type cache_type = GGML_TYPE_F16) {
        constexpr int size = 128, heads = WIDTH / size, cells = 256;

        ggml_tensor * positions = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 1);
        ggml_tensor * cell      = ggml_new_tensor_1d(ctx, GGML_TYPE_I64, 1);

        const auto spread = [&](ggml_tensor * values, const int order) {
            if (!ggml_is_quantized(cache_type)) {
                return values;
            }
            ggml_tensor * matrix = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, order, order);
            ggml_tensor * result = ggml_mul_mat(ctx, matrix, ggml_reshape_2d(ctx, values, order, WIDTH / order));
            ggml_mul_mat_set_hint(result, GGML_HINT_SRC0_IS_HADAMARD);
            return ggml_reshape(ctx, result, values);
        };
        const auto rotated = [&] {
            return spread(ggml_rope(ctx, ggml_reshape_3d(ctx, project(x), size, heads, 1), positions, size, 0), size);
        };
        const auto cached  = [&](ggml_tensor * values) {
            ggml_tensor * cache = ggml_new_tensor_2d(weights, cache_type, WIDTH, cells);
            expand(ggml_set_rows(ctx, cache, ggml_reshape_2d(ctx, values, WIDTH, 1), cell));
            return ggml_view_3d(ctx, cache, size, cells, heads, cache->nb[1], ggml_row_size(cache_type, size), 0);
        };
        ggml_tensor * q    = expand(rotated());
        ggml_tensor * k    = cached(rotated());
        ggml_tensor * v    = cached(spread(project(x), 64));
        ggml_tensor * mask = ggml_new_tensor_2d(ctx, GGML_TYPE_F16, cells, 1);
        ggml_tensor * node = ggml_flash_attn_ext(ctx, ggml_permute(ctx, q, 0, 2, 1, 3), k, v, mask, 0.1f, 0.0f, 0.0f);
        expand(spread(node, 64));
        return { q, node };
    }

    void rotated_product() {
        ggml_tensor * matrix = ggml_new_tensor_2d(weights, GGML_TYPE_F32, WIDTH, WIDTH);
        ggml_tensor * input  = ggml_mul_mat(ctx, matrix, ggml_mul(ctx, norm(x), vector()));
        ggml_mul_mat_set_hint(input, GGML_HINT_SRC0_IS_HADAMARD);
        expand(ggml_neg(ctx, project(input)));
    }
};

// Gives each tensor its own memory, but for `victim`, which lands on `target`.
static void print_launches(const char * name, model & m, ggml_tensor * victim = nullptr, ggml_tensor * target = nullptr) {
    ggml_backend_buffer_set_usage(ggml_backend_alloc_ctx_tensors_from_buft(m.weights, ggml_backend_cpu_buffer_type()),
                                  GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    const bool has_fusions = prepare_graph(m.graph, [](ggml_tensor *, ggml_tensor *) {});
    ggml_backend_alloc_ctx_tensors_from_buft(m.ctx, ggml_backend_cpu_buffer_type());
    if (victim) {
        victim->data = target->data;
    }

    fusion_matcher        matcher(m.graph);
    const indexed_graph & graph = matcher.graph;

    printf("%s:", name);
    for (int first = 0, launches = 0; first < graph.size();) {
        const auto matches = has_fusions ? matcher.starting_at(first) : std::vector<const candidate *>();
        const int  end     = matches.empty() ? first + 1 : matches[0]->nodes->end();
        printf("%s", !is_idle(graph.node(first)) && launches++ ? " |" : "");
        for (; first < end; ++first) {
            printf(is_idle(graph.node(first)) ? "" : " %s", ggml_op_desc(graph.node(first)));
        }
    }
    printf("\n");
}

template <typename F>
static void show(const char * name, const F build) {
    model m;
    build(m);
    print_launches(name, m);
}

int main() {
    show("gathered", [](model & m) { m.two_products(); });
    show("other type", [](model & m) {
        m.type = GGML_TYPE_Q8_0;
        m.two_products();
    });
    show("intermediate is an output", [](model & m) { ggml_set_output(m.two_products()->src[0]); });
    show("weights are trained", [](model & m) { ggml_set_param(m.two_products()->src[1]); });
    show("input changes in place", [](model & m) {
        ggml_tensor * input = ggml_neg(m.ctx, m.x);
        m.expand(m.project(input));
        m.expand(ggml_scale_inplace(m.ctx, input, 2.0f));
        m.expand(m.project(input));
    });
    show("rotated", [](model & m) { m.rotated_product(); });
    show("ReLU squared", [](model & m) {
        ggml_tensor * gate = ggml_sqr(m.ctx, ggml_relu(m.ctx, m.project(m.x)));
        m.expand(ggml_mul(m.ctx, gate, m.project(m.x)));
    });
    show("attention", [](model & m) { m.attention(); });
    show("quantized cache", [](model & m) { m.attention(GGML_TYPE_Q8_0); });
    show("new parameter of ROPE", [](model & m) { m.attention().first->op_params[0] = 1; });
    show("new parameter of attention", [](model & m) { m.attention().second->op_params[9] = 1; });
    show("new operand of attention", [](model & m) { m.attention().second->src[GGML_MAX_SRC - 1] = m.x; });
    show("guide", [](model & m) { m.expand(ggml_sqr(m.ctx, ggml_relu(m.ctx, m.project(m.x)))); });

    for (const bool in_place : { true, false }) {
        model         m;
        ggml_tensor * residual = ggml_new_tensor_2d(m.ctx, GGML_TYPE_F32, WIDTH, 1);
        ggml_tensor * first    = m.expand(m.project(m.x));
        ggml_tensor * second   = m.expand(ggml_add(m.ctx, m.project(m.x), residual));
        print_launches(in_place ? "result on its own residual" : "result on another's residual", m, in_place ? second : first, residual);
    }
}
