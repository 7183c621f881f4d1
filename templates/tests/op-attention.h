// The graph from the products of Q, K and V to attention, in the order in which llama.cpp builds it.

#pragma once

#include "test-backend-ops-ternary-inputs.h"

struct test_ternary_attention : public test_ternary {
    const int64_t size; // of a head
    const int64_t heads;
    const int64_t kv_heads;
    const int64_t n;
    const int64_t cells; // that attention sees
    const int64_t used;  // of those, the last of them by the n new tokens; every third older one is masked

    int     mode         = GGML_ROPE_TYPE_NEOX;
    int64_t rotated      = size;
    bool    norm         = true;
    bool    yarn         = false;
    bool    freq_factors = false;
    bool    one_matrix   = false; // Q, K and V are views of one product
    bool    q_reused     = false; // a later node reads the rotated Q, so a fused kernel must not skip writing it
    int64_t first_cell   = 0;     // as for a sequence that is not the cache's first

    test_ternary_attention(const ternary_type & ternary, int64_t size, int64_t heads, int64_t kv_heads, int64_t n, int64_t cells,
                           int64_t used)
        : test_ternary(ternary), size(size), heads(heads), kv_heads(kv_heads), n(n), cells(cells), used(used) {
        inputs = TERNARY_EXACT;
    }

    std::string vars() override {
        return VARS_TO_STR7(type, size, heads, kv_heads, n, cells, used) + "," +
               VARS_TO_STR8(mode, rotated, norm, yarn, freq_factors, one_matrix, q_reused, first_cell);
    }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_ATTENTION"; }

    bool run_whole_graph() override { return true; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        const int64_t k = row_length(512);

        ggml_tensor * x = new_activations(ctx, k, n);
        ggml_tensor * qkv[3];
        ggml_tensor * whole = ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, k, size * (heads + 2 * kv_heads)), x);
        for (int i = 0; i < 3; i++) {
            const int64_t count = i == 0 ? heads : kv_heads;
            const int64_t first = i == 0 ? 0 : heads + (i - 1) * kv_heads;

            ggml_tensor * y = one_matrix ? whole : ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, k, size * count), x);
            ggml_build_forward_expand(gf, y);
            qkv[i] = one_matrix ? ggml_view_3d(ctx, y, size, count, n, size * y->nb[0], y->nb[1], first * size * y->nb[0])
                                : ggml_reshape_3d(ctx, y, size, count, n);
        }

        positions = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, n);
        new_cells = ggml_new_tensor_1d(ctx, GGML_TYPE_I64, n);
        mask      = ggml_new_tensor_2d(ctx, GGML_TYPE_F16, cells, n);
        factors   = freq_factors ? ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, size / 2) : nullptr;
        for (int i = 0; i < 2; i++) {
            qkv[i] = ggml_rope_ext(ctx, norm ? weighted_norm(ctx, ctx_weights, qkv[i]) : qkv[i], positions, factors, rotated, mode, 256,
                                   10000.0f, yarn ? 0.25f : 1.0f, yarn ? 1.0f : 0.0f, 1.0f, 32.0f, 1.0f);
            ggml_build_forward_expand(gf, qkv[i]);
        }

        ggml_tensor * seen[3] = { ggml_view_4d(ctx, qkv[0], size, heads, n, 1, qkv[0]->nb[1], qkv[0]->nb[2], qkv[0]->nb[3], 0) };
        watched.clear();
        for (int i = 1; i < 3; i++) {
            ggml_tensor * cache = ggml_new_tensor_2d(ctx, GGML_TYPE_F16, size * kv_heads, first_cell + cells);
            watched.push_back(ggml_set_rows(ctx, cache, ggml_view_2d(ctx, qkv[i], size * kv_heads, n, qkv[i]->nb[2], 0), new_cells));
            ggml_build_forward_expand(gf, watched.back());
            seen[i] = ggml_view_3d(ctx, cache, size, kv_heads, cells, size * cache->nb[0], cache->nb[1], first_cell * cache->nb[1]);
        }
        for (ggml_tensor *& tensor : seen) {
            tensor = ggml_permute(ctx, tensor, 0, 2, 1, 3);
        }

        ggml_tensor * result = ggml_flash_attn_ext(ctx, seen[0], seen[1], seen[2], mask, (norm ? 2.0f : 0.3f) / sqrtf(size), 0.0f, 0.0f);
        return q_reused ? ggml_add(ctx, result, qkv[0]) : result;
    }

    bool init_own(ggml_tensor * t) override {
        if (t == positions) {
            fill<int32_t>(t, [&](int64_t i) { return used - n + i; });
        } else if (t == new_cells) {
            fill<int64_t>(t, [&](int64_t i) { return first_cell + used - n + i; });
        } else if (t == factors) {
            fill<float>(t, [](int64_t i) { return 1.0f + i % 5; });
        } else if (t == mask) {
            fill<ggml_fp16_t>(t, [&](int64_t i) {
                const int64_t cell = i % cells;
                const int64_t own  = used - n + i / cells;
                return ggml_fp32_to_fp16(cell > own || (cell < own && cell % 3 == 1) ? -INFINITY : -0.25f * (cell % 4));
            });
        } else if (t->type == GGML_TYPE_F16) {
            fill<ggml_fp16_t>(t, [&](int64_t) { return ggml_fp32_to_fp16(uniform(-1.0f, 1.0f)); });
        } else {
            return false;
        }
        return true;
    }

  private:
    ggml_tensor * positions = nullptr;
    ggml_tensor * new_cells = nullptr;
    ggml_tensor * mask      = nullptr;
    ggml_tensor * factors   = nullptr;

    template <typename T, typename F>
    static void fill(ggml_tensor * t, const F value) {
        std::vector<T> data(ggml_nelements(t));
        for (size_t i = 0; i < data.size(); i++) {
            data[i] = T(value(i));
        }
        ggml_backend_tensor_set(t, data.data(), 0, ggml_nbytes(t));
    }
};
