// The graphs that the ternary cases run.

#pragma once

#include "test-backend-ops-ternary-inputs.h"

struct test_ternary_get_rows : public test_ternary {
    const int64_t m;
    const int64_t k;
    const int64_t channels;

    test_ternary_get_rows(const ternary_type & ternary, int64_t m, int64_t k, int64_t channels)
        : test_ternary(ternary), m(m), k(row_length(k)), channels(channels) {}

    std::string vars() override { return VARS_TO_STR4(type, m, k, channels); }

    double max_nmse_err() override { return 1e-7; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * a = ggml_new_tensor_3d(ctx_weights, type, k, m, channels);
        return ggml_get_rows(ctx, a, ggml_new_tensor_2d(ctx, GGML_TYPE_I32, m, channels));
    }
};

struct test_ternary_mul_mat : public test_ternary {
    const int64_t m;
    const int64_t n;
    const int64_t k;

    std::array<int64_t, 2> bs = { 1, 1 }; // dims 2 and 3 of the weights
    std::array<int64_t, 2> nr = { 1, 1 }; // how often the activations repeat those

    // Any of these makes views into larger tensors.
    int64_t gap      = 0; // unused blocks after each row, and unused rows after each matrix
    int64_t offset_a = 0; // in blocks
    int64_t offset_b = 0; // in floats

    test_ternary_mul_mat(const ternary_type & ternary, int64_t m, int64_t n, int64_t k)
        : test_ternary(ternary), m(m), n(n), k(row_length(k)) {
        inputs = m * n < 128 ? TERNARY_EXACT : TERNARY_RANDOM;
    }

    std::string vars() override { return VARS_TO_STR11(type, m, n, k, bs, nr, gap, offset_a, offset_b, inputs, usage); }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        const bool    views = gap != 0 || offset_a != 0 || offset_b != 0;
        const int64_t k_v   = k + gap * ggml_blck_size(type);

        ggml_tensor * a = ggml_new_tensor_4d(ctx_weights, type, k_v, m + gap, bs[0], bs[1] + views);
        ggml_tensor * b = new_activations(ctx, k_v, n + gap, bs[0] * nr[0], bs[1] * nr[1] + views);
        if (views) {
            a = ggml_view_4d(ctx, a, k, m, bs[0], bs[1], a->nb[1], a->nb[2], a->nb[3], offset_a * a->nb[0]);
            b = ggml_view_4d(ctx, b, k, n, b->ne[2], b->ne[3] - 1, b->nb[1], b->nb[2], b->nb[3], offset_b * b->nb[0]);
        }
        return ggml_mul_mat(ctx, a, b);
    }
};

// A token alone and in batches of 2 to 8, which take different kernels. Speculative decoding needs them to agree within rounding.
// test_ternary_sparse goes on from there, since larger batches may round in a basis in which these activations are not exact.
struct test_ternary_batch_sizes : public test_ternary {
    const int64_t m;
    const int64_t k;

    test_ternary_batch_sizes(const ternary_type & ternary, int64_t m, int64_t k) : test_ternary(ternary), m(m), k(row_length(k)) {
        inputs = TERNARY_EXACT;
    }

    std::string vars() override { return VARS_TO_STR3(type, m, k); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    // Each result is then within 1e-3 of the CPU's, and so within twice that of the others.
    double max_nmse_err() override { return 1e-6; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * a   = ggml_new_tensor_2d(ctx_weights, type, k, m);
        ggml_tensor * b   = new_activations(ctx, k, 8);
        ggml_tensor * all = nullptr;
        for (int n = 1; n <= 8; n++) {
            ggml_tensor * y = ggml_mul_mat(ctx, a, ggml_view_2d(ctx, b, k, n, b->nb[1], 0));
            all             = all ? ggml_concat(ctx, all, y, 1) : y;
        }
        return all;
    }
};

// Partial sums must be added in a fixed order, or speculative decoding sees another result in each run.
struct test_ternary_mul_mat_repeatable : public test_ternary_mul_mat {
    using test_ternary_mul_mat::test_ternary_mul_mat;

    // Not marked override, since older trees have no such check.
    bool deterministic(ggml_backend_t) { return true; }
};

struct test_ternary_mul_mat_id : public test_ternary {
    const int64_t n_mats;
    const int64_t n_used;
    const bool    broadcast; // a token gives all its experts the same activations
    const int64_t m;
    const int64_t n;
    const int64_t k;

    test_ternary_mul_mat_id(const ternary_type & ternary, int64_t n_mats, int64_t n_used, bool broadcast, int64_t m, int64_t n, int64_t k)
        : test_ternary(ternary), n_mats(n_mats), n_used(n_used), broadcast(broadcast), m(m), n(n), k(row_length(k)) {
        inputs = m * n < 128 ? TERNARY_EXACT : TERNARY_RANDOM;
    }

    std::string vars() override { return VARS_TO_STR9(type, n_mats, n_used, broadcast, m, n, k, same_experts, inputs); }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * as  = ggml_new_tensor_3d(ctx_weights, type, k, m, n_mats);
        ggml_tensor * ids = new_ids(ctx, n_mats, n_used, n);
        return ggml_mul_mat_id(ctx, as, new_activations(ctx, k, broadcast ? 1 : n_used, n), ids);
    }
};

// A product and an addition, which a backend may fuse.
struct test_ternary_mul_mat_add : public test_ternary {
    const int64_t m;
    const int64_t n;
    const int64_t k;
    const int64_t channels_a;
    const int64_t channels_b;
    const bool    one_row; // a bias for all tokens, not a residual for each

    bool in_place = false; // the result replaces the residual

    test_ternary_mul_mat_add(const ternary_type & ternary, int64_t m, int64_t n, int64_t k, int64_t channels_a, int64_t channels_b,
                             bool one_row)
        : test_ternary(ternary), m(m), n(n), k(row_length(k)), channels_a(channels_a), channels_b(channels_b), one_row(one_row) {
        inputs = TERNARY_EXACT;
    }

    std::string vars() override { return VARS_TO_STR8(type, m, n, k, channels_a, channels_b, one_row, in_place); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_ADD"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * a = ggml_new_tensor_3d(ctx_weights, type, k, m, channels_a);
        ggml_tensor * b = new_activations(ctx, k, n, channels_b);
        ggml_tensor * addend =
            one_row ? ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, m) : ggml_new_tensor_3d(ctx, GGML_TYPE_F32, m, n, channels_b);
        ggml_tensor * product = ggml_mul_mat(ctx, a, b);
        return in_place ? ggml_add_inplace(ctx, addend, product) : ggml_add(ctx, product, addend);
    }
};

// Gate, up and GLU, which a backend may fuse.
struct test_ternary_mul_mat_glu : public test_ternary {
    const ggml_glu_op glu_op;
    const int64_t     m;
    const int64_t     n;
    const int64_t     k;
    const bool        bias;

    int64_t channels = 1;
    int64_t n_mats   = 0; // experts, of which two are used; none for dense matrices
    bool    scaled   = false;

    test_ternary_mul_mat_glu(const ternary_type & ternary, ggml_glu_op glu_op, int64_t m, int64_t n, int64_t k, bool bias)
        : test_ternary(ternary), glu_op(glu_op), m(m), n(n), k(row_length(k)), bias(bias) {
        inputs = TERNARY_EXACT;
    }

    std::string vars() override {
        const std::string glu = ggml_glu_op_name(glu_op);
        return VARS_TO_STR9(type, glu, m, n, k, bias, channels, n_mats, scaled);
    }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_GLU"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * ids = n_mats ? new_ids(ctx, n_mats, 2, n) : nullptr;
        ggml_tensor * b   = n_mats ? new_activations(ctx, k, 1, n) : new_activations(ctx, k, n, channels);

        const auto project = [&] {
            if (ids) {
                ggml_tensor * y = ggml_mul_mat_id(ctx, ggml_new_tensor_3d(ctx_weights, type, k, m, n_mats), b, ids);
                return bias ? ggml_add_id(ctx, y, ggml_new_tensor_2d(ctx_weights, GGML_TYPE_F32, m, n_mats), ids) : y;
            }
            ggml_tensor * y = ggml_mul_mat(ctx, ggml_new_tensor_3d(ctx_weights, type, k, m, channels), b);
            y               = scaled ? with_scale(ctx, ctx_weights, y) : y;
            return bias ? ggml_add(ctx, y, ggml_new_tensor_3d(ctx_weights, GGML_TYPE_F32, m, 1, channels)) : y;
        };
        ggml_tensor * gate = project();
        ggml_tensor * up   = project();
        ggml_tensor * glu  = ggml_glu_split(ctx, gate, up, glu_op);

        // For the variants that take them. Fused kernels assume gpt-oss's values for its own; 2 clamps many results.
        const float alpha_and_limit[2] = { 1.702f, glu_op == GGML_GLU_OP_SWIGLU_OAI ? 7.0f : 2.0f };
        memcpy(&glu->op_params[2], alpha_and_limit, sizeof(alpha_and_limit));
        return glu;
    }
};

// Products of one input side by side, as Q, K and V are, which a backend may fuse with each other and with a norm.
struct test_ternary_projections : public test_ternary {
    const int     count;
    const int64_t m; // of the first; each further one has half the rows
    const int64_t n;
    const int64_t k;
    const bool    norm;
    const bool    bias;

    bool scaled       = false;
    bool input_reused = false; // a later node reads the norm's result, so a fused kernel must not skip writing it

    test_ternary_projections(const ternary_type & ternary, int count, int64_t m, int64_t n, int64_t k, bool norm, bool bias)
        : test_ternary(ternary), count(count), m(m), n(n), k(row_length(k)), norm(norm), bias(bias) {}

    std::string vars() override { return VARS_TO_STR10(type, count, m, n, k, norm, bias, scaled, input_reused, input_watched); }

    // llama-imatrix ends a graph at a product, and then reads the product's input.
    bool input_watched = false;

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * x = new_activations(ctx, k, n);
        if (norm) {
            x = weighted_norm(ctx, ctx_weights, x);
        }

        watched.assign(input_watched, x);

        std::vector<ggml_tensor *> results;
        for (int i = 0; i < count; i++) {
            ggml_tensor * y = ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, k, m >> i), x);
            y               = scaled ? with_scale(ctx, ctx_weights, y) : y;
            results.push_back(bias ? ggml_add(ctx, y, ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, m >> i)) : y);
            ggml_build_forward_expand(gf, results.back()); // or the concatenations would come between the products
        }

        ggml_tensor * all = results[0];
        for (int i = 1; i < count; i++) {
            all = ggml_concat(ctx, all, results[i], 0);
        }
        return input_reused ? ggml_concat(ctx, all, x, 0) : all;
    }
};

// A product, and then one by an output matrix of another type, as llama-quantize leaves it in a ternary model.
struct test_ternary_logits : public test_ternary {
    const ggml_type output_type;
    const int64_t   m;
    const int64_t   n;
    const int64_t   k;

    test_ternary_logits(const ternary_type & ternary, ggml_type output_type, int64_t m, int64_t n, int64_t k)
        : test_ternary(ternary), output_type(output_type), m(m), n(n), k(k) {
        inputs = TERNARY_EXACT;
    }

    std::string vars() override { return VARS_TO_STR5(type, output_type, m, n, k); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * x = new_activations(ctx, row_length(256), n);
        x               = ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, x->ne[0], k), x);
        return ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, output_type, k, m), x);
    }

  private:
    // Quantizing a whole vocabulary would take seconds, so its rows repeat after a prime number of them.
    bool init_own(ggml_tensor * t) override {
        if (t->type != output_type) {
            return false;
        }
        constexpr int64_t period = 61;

        std::vector<float> values(period * k);
        std::generate(values.begin(), values.end(), [&] { return uniform(-1.0f, 1.0f); });

        std::vector<uint8_t> data(ggml_nbytes(t));
        ggml_quantize_chunk(output_type, values.data(), data.data(), 0, period, k, nullptr);
        for (int64_t row = period; row < m; row++) {
            memcpy(&data[row * t->nb[1]], &data[row % period * t->nb[1]], t->nb[1]);
        }
        ggml_backend_tensor_set(t, data.data(), 0, data.size());
        return true;
    }
};

enum ternary_chain {
    TERNARY_CHAIN_DIRECT,        // each product reads the one before it
    TERNARY_CHAIN_IN_PLACE,      // each product reads the same address, where the values have changed
    TERNARY_CHAIN_LAYER,         // norm, three products of one input, then gate, up, down and a residual
    TERNARY_CHAIN_BITNET,        // scaled gate and up, a norm, then a scaled down and a residual
    TERNARY_CHAIN_RELU_SQUARED,  // the same with the activation of BitNet b1.58 2B4T
    TERNARY_CHAIN_EXPERTS,       // gate, up and down of experts whose ids the node before them writes
    TERNARY_CHAIN_SHARED_EXPERT, // the same with a shared expert
    TERNARY_CHAIN_ONE_EXPERT,    // up and down of a single large expert, whose last round of tiles is short on an H100
    TERNARY_CHAIN_FRESH_WEIGHTS, // the node before the product writes its weights
};

static std::string var_to_str(ternary_chain chain) {
    static const char * names[] = { "direct", "in_place", "layer", "bitnet", "relu_squared", "experts", "shared_expert", "one_expert", "fresh_weights" };
    return names[chain];
}

// Kernels that follow each other with no wait on the host, as in a model.
struct test_ternary_chain : public test_ternary {
    const ternary_chain chain;
    const int64_t       n;
    const int64_t       k;

    test_ternary_chain(const ternary_type & ternary, ternary_chain chain, int64_t n, int64_t k)
        : test_ternary(ternary), chain(chain), n(n), k(row_length(k)) {}

    std::string vars() override { return VARS_TO_STR4(type, chain, n, k); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    // Each product rounds its input anew, so this is the bound of the other graphs with several products.
    double max_nmse_err() override { return 5e-3; }

    double err(const float * a, const float * b, size_t count) override { return nmse(a, b, count); }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        const auto weights = [&](int64_t cols, int64_t rows) { return ggml_new_tensor_2d(ctx_weights, type, cols, rows); };
        const auto project = [&](ggml_tensor * x, int64_t rows) { return ggml_mul_mat(ctx, weights(x->ne[0], rows), x); };

        ggml_tensor * x = new_activations(ctx, k, n);
        switch (chain) {
            case TERNARY_CHAIN_DIRECT: return project(project(project(project(x, 3 * k), k), row_length(group)), k);
            case TERNARY_CHAIN_IN_PLACE:
                x = ggml_scale(ctx, x, 1.0f);
                for (int i = 0; i < 3; i++) {
                    x = ggml_add_inplace(ctx, x, project(x, k));
                }
                return x;
            case TERNARY_CHAIN_LAYER: {
                ggml_tensor * norm = weighted_norm(ctx, ctx_weights, x);
                for (int i = 0; i < 3; i++) {
                    x = ggml_add(ctx, project(norm, k), x);
                }
                norm = weighted_norm(ctx, ctx_weights, x);

                ggml_tensor * gate = project(norm, 3 * k);
                ggml_tensor * up   = project(norm, 3 * k);
                return ggml_add(ctx, project(ggml_swiglu_split(ctx, gate, up), k), x);
            }
            case TERNARY_CHAIN_BITNET:
            case TERNARY_CHAIN_RELU_SQUARED: {
                ggml_tensor * norm = weighted_norm(ctx, ctx_weights, x);
                ggml_tensor * gate = with_scale(ctx, ctx_weights, project(norm, 3 * k));
                ggml_tensor * up   = with_scale(ctx, ctx_weights, project(norm, 3 * k));
                ggml_tensor * glu  = chain == TERNARY_CHAIN_BITNET ? ggml_swiglu_split(ctx, gate, up) : ggml_mul(ctx, ggml_sqr(ctx, ggml_relu(ctx, gate)), up);
                ggml_tensor * down = project(weighted_norm(ctx, ctx_weights, glu), k);
                return ggml_add(ctx, with_scale(ctx, ctx_weights, down), x);
            }
            case TERNARY_CHAIN_EXPERTS:
            case TERNARY_CHAIN_SHARED_EXPERT: {
                ggml_tensor * ids   = ggml_argsort_top_k(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 6, n), 2);
                const auto    route = [&](ggml_tensor * input) {
                    return ggml_mul_mat_id(ctx, ggml_new_tensor_3d(ctx_weights, type, k, k, 6), input, ids);
                };
                ggml_tensor * tokens = ggml_reshape_3d(ctx, x, k, 1, n);
                ggml_tensor * gate   = route(tokens);
                ggml_tensor * routed = ggml_swiglu_split(ctx, gate, route(tokens));
                if (chain == TERNARY_CHAIN_EXPERTS) {
                    return route(routed);
                }
                ggml_build_forward_expand(gf, routed);

                gate                 = project(x, k);
                ggml_tensor * shared = ggml_swiglu_split(ctx, gate, project(x, k));
                ggml_build_forward_expand(gf, shared);
                return ggml_add(ctx, route(routed), ggml_reshape_3d(ctx, shared, k, 1, n));
            }
            case TERNARY_CHAIN_ONE_EXPERT: {
                ggml_tensor * ids = ggml_argsort_top_k(ctx, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 6, n), 1);
                x                 = ggml_reshape_3d(ctx, x, k, 1, n);
                for (int64_t rows : { row_length(17 * 256), int64_t(2408) }) {
                    x = ggml_mul_mat_id(ctx, ggml_new_tensor_3d(ctx_weights, type, x->ne[0], rows, 6), x, ids);
                }
                return x;
            }
            case TERNARY_CHAIN_FRESH_WEIGHTS: {
                ggml_tensor * top = weights(k, k);
                return ggml_mul_mat(ctx, ggml_concat(ctx, top, weights(k, k), 1), x);
            }
        }
        GGML_ABORT("unknown chain");
    }
};
