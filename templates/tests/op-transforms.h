// Products whose input is normalized, gated, reordered or rotated, as in PrismML's models. A backend may fuse all of that.

#pragma once

#include "test-backend-ops-ternary-inputs.h"

#include <bitset>

enum ternary_source {
    TERNARY_SOURCE_PLAIN,        // as before a down projection
    TERNARY_SOURCE_NORM,         // a norm over the row
    TERNARY_SOURCE_SHARED_NORM,  // the same, whose result another node reads too
    TERNARY_SOURCE_GATED_NORM,   // a norm over each head of 128, times the SiLU of a gate, as after a delta net
    TERNARY_SOURCE_GROUPED,      // the same, and then the heads change places
    TERNARY_SOURCE_SIGMOID_GATE, // times the sigmoid of a gate that lies between heads of 256, as after attention
};

static std::string var_to_str(ternary_source source) {
    static const char * names[] = { "plain", "norm", "shared_norm", "gated_norm", "grouped", "sigmoid_gate" };
    return names[source];
}

struct test_ternary_transform : public test_ternary {
    const ternary_source source;
    const int64_t        hadamard; // the size of its blocks, or 0
    const int64_t        m;
    const int64_t        n;
    const int64_t        k;

    bool signs = true;
    bool twice = false; // a GLU of two such products, and then a second rotated product with a residual

    test_ternary_transform(const ternary_type & ternary, ternary_source source, int64_t hadamard, int64_t m, int64_t n, int64_t k)
        : test_ternary(ternary), source(source), hadamard(hadamard), m(m), n(n), k(k) {}

    std::string vars() override { return VARS_TO_STR8(type, source, hadamard, m, n, k, signs, twice); }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_CHAIN"; }

    bool run_whole_graph() override { return true; }

    // A second product rounds its input anew.
    double max_nmse_err() override { return twice ? 5e-3 : test_ternary::max_nmse_err(); }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        const auto project = [&](ggml_tensor * x, int64_t rows) {
            return ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, x->ne[0], rows), x);
        };

        ggml_tensor * x     = new_activations(ctx, k, n);
        ggml_tensor * input = build_source(ctx, ctx_weights, x);
        ggml_tensor * y     = rotate(ctx, ctx_weights, input);
        if (twice) {
            ggml_tensor * gate = project(y, m);
            return ggml_add(ctx, project(rotate(ctx, ctx_weights, ggml_swiglu_split(ctx, gate, project(y, m))), k), x);
        }
        y = project(y, m);
        return source == TERNARY_SOURCE_SHARED_NORM ? ggml_concat(ctx, y, input, 0)
                                                    : ggml_add(ctx, y, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, m, n));
    }

  private:
    ggml_tensor * build_source(ggml_context * ctx, ggml_context * ctx_weights, ggml_tensor * x) {
        const int64_t heads = k / 128;
        switch (source) {
            case TERNARY_SOURCE_PLAIN: return x;
            case TERNARY_SOURCE_NORM:
            case TERNARY_SOURCE_SHARED_NORM: return weighted_norm(ctx, ctx_weights, x);
            case TERNARY_SOURCE_GATED_NORM:
            case TERNARY_SOURCE_GROUPED: {
                ggml_tensor * wide = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 2 * k, n);
                ggml_tensor * gate = ggml_view_3d(ctx, wide, 128, heads, n, 128 * sizeof(float), wide->nb[1], k * sizeof(float));

                x = ggml_mul(ctx, weighted_norm(ctx, ctx_weights, ggml_reshape_3d(ctx, x, 128, heads, n)), ggml_silu(ctx, gate));
                if (source == TERNARY_SOURCE_GROUPED) {
                    x = ggml_cont(ctx, ggml_permute(ctx, ggml_reshape_4d(ctx, x, 128, heads / 3, 3, n), 0, 2, 1, 3));
                }
                return ggml_reshape_2d(ctx, x, k, n);
            }
            case TERNARY_SOURCE_SIGMOID_GATE: {
                ggml_tensor * wide = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 512, k / 256, n);
                ggml_tensor * gate = ggml_view_3d(ctx, wide, 256, k / 256, n, wide->nb[1], wide->nb[2], 256 * sizeof(float));
                return ggml_mul(ctx, x, ggml_sigmoid(ctx, ggml_cont_2d(ctx, gate, k, n)));
            }
        }
        GGML_ABORT("unknown source");
    }

    ggml_tensor * rotate(ggml_context * ctx, ggml_context * ctx_weights, ggml_tensor * x) {
        if (!hadamard) {
            return x;
        }
        if (signs) {
            x = ggml_mul(ctx, x, ggml_set_name(ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, x->ne[0]), "signs"));
        }
        ggml_tensor * matrix = ggml_set_name(ggml_new_tensor_2d(ctx_weights, GGML_TYPE_F32, hadamard, hadamard), "hadamard");
        ggml_tensor * blocks = ggml_mul_mat(ctx, matrix, ggml_reshape_2d(ctx, x, hadamard, ggml_nelements(x) / hadamard));
        ggml_mul_mat_set_hint(blocks, GGML_HINT_SRC0_IS_HADAMARD);
        return ggml_reshape_2d(ctx, blocks, x->ne[0], n);
    }

    bool init_own(ggml_tensor * t) override {
        const bool is_signs = strcmp(t->name, "signs") == 0;
        if (!is_signs && strcmp(t->name, "hadamard") != 0) {
            return false;
        }
        const float size = is_signs ? 1.0f : 1.0f / std::sqrt(float(hadamard));

        std::vector<float> data(ggml_nelements(t));
        for (size_t i = 0; i < data.size(); i++) {
            const bool is_negative = is_signs ? uniform(-1.0f, 1.0f) < 0.0f : std::bitset<16>(i / hadamard & i % hadamard).count() % 2 == 1;
            data[i]                = is_negative ? -size : size;
        }
        ggml_backend_tensor_set(t, data.data(), 0, ggml_nbytes(t));
        return true;
    }
};
