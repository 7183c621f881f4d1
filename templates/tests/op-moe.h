// A whole layer of experts, from its norm to its residual, as llama.cpp builds it. A backend may fuse the router and the sum.

#pragma once

#include "test-backend-ops-ternary-inputs.h"

struct test_ternary_moe : public test_ternary {
    const int64_t n_mats;
    const int64_t n_used;
    const int64_t n;
    const int64_t k;

    bool sigmoid    = false; // with a bias that only selects, and a scale on the weights
    bool normalized = true;
    bool residual   = true;

    test_ternary_moe(const ternary_type & ternary, int64_t n_mats, int64_t n_used, int64_t n, int64_t k)
        : test_ternary(ternary), n_mats(n_mats), n_used(n_used), n(n), k(row_length(k)) {}

    std::string vars() override { return VARS_TO_STR8(type, n_mats, n_used, n, k, sigmoid, normalized, residual); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * x      = new_activations(ctx, k, n);
        ggml_tensor * norm   = weighted_norm(ctx, ctx_weights, x);
        ggml_tensor * logits = ggml_mul_mat(ctx, ggml_set_name(ggml_new_tensor_2d(ctx_weights, GGML_TYPE_F32, k, n_mats), "router"), norm);
        ggml_tensor * scores = sigmoid ? ggml_sigmoid(ctx, logits) : ggml_soft_max(ctx, logits);
        ggml_tensor * biased = sigmoid ? ggml_add(ctx, scores, ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, n_mats)) : scores;
        ggml_tensor * ids    = ggml_argsort_top_k(ctx, biased, n_used);

        ggml_tensor * weights = ggml_get_rows(ctx, ggml_reshape_3d(ctx, scores, 1, n_mats, n), ids);
        if (normalized) {
            weights = ggml_reshape_2d(ctx, weights, n_used, n);
            weights = ggml_div(ctx, weights, ggml_clamp(ctx, ggml_sum_rows(ctx, weights), 6.103515625e-5f, INFINITY));
            weights = ggml_reshape_3d(ctx, weights, 1, n_used, n);
        }
        weights = sigmoid ? ggml_scale(ctx, weights, 2.5f) : weights;
        ggml_build_forward_expand(gf, weights);

        ggml_tensor * experts = ggml_new_tensor_3d(ctx_weights, type, k, k, n_mats);
        experts               = ggml_mul(ctx, ggml_mul_mat_id(ctx, experts, ggml_reshape_3d(ctx, norm, k, 1, n), ids), weights);

        ggml_tensor * sum = nullptr;
        for (int64_t i = 0; i < n_used; i++) {
            ggml_tensor * one = ggml_view_2d(ctx, experts, k, n, experts->nb[2], i * experts->nb[1]);
            sum               = sum ? ggml_add(ctx, sum, one) : one;
        }
        return residual ? ggml_add(ctx, sum, x) : sum;
    }

  private:
    // Each expert looks at one activation with a factor of its own, so that no two scores are so close that rounding swaps them,
    // whatever precision a backend gives the router's product.
    bool init_own(ggml_tensor * t) override {
        if (strcmp(t->name, "router") != 0) {
            return false;
        }
        std::vector<float> data(ggml_nelements(t));
        for (int64_t i = 0; i < n_mats; i++) {
            data[i * k + k - 1 - i % 2] = float(i * 37 % n_mats + 1) * 4 / n_mats;
        }
        ggml_backend_tensor_set(t, data.data(), 0, ggml_nbytes(t));
        return true;
    }
};
