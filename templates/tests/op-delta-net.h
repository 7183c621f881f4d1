// A gated delta net layer, from the product of q, k and v to the delta rule, with the nodes that llama.cpp builds for Qwen3.5.

#pragma once

#include "test-backend-ops-ternary-inputs.h"

struct test_ternary_delta_net : public test_ternary {
    static constexpr int64_t size    = 128; // of a head
    static constexpr int64_t history = 3;   // of the convolution

    const int64_t key_heads;
    const int64_t heads;
    const int64_t n; // tokens of each sequence
    const int64_t sequences;

    int64_t   k            = row_length(256);
    int64_t   slots        = 1; // more for snapshots
    ggml_type gate_type    = GGML_TYPE_BF16;
    bool      one_matrix   = false; // beta and alpha are views of one product, and qkv is a view too
    bool      cleared      = false; // the first sequence's row is filled with zeros, as for a new sequence
    bool      states_read  = false; // the delta rule's result is an output of the graph, with its new states
    int64_t   moving_cells = 0;     // outside the batch

    // The rows that the sequences start from. The batch is stored from row 1 on, and a slot has one more row at its end.
    std::vector<int32_t> sources;

    test_ternary_delta_net(const ternary_type & ternary, int64_t key_heads, int64_t heads, int64_t n, int64_t sequences)
        : test_ternary(ternary), key_heads(key_heads), heads(heads), n(n), sequences(sequences), sources(sequences) {
        inputs = n * sequences <= 8 ? TERNARY_EXACT : TERNARY_SPARSE; // a larger batch may be rounded in a Hadamard basis
        std::iota(sources.begin(), sources.end(), 1);
    }

    std::string vars() override {
        std::string rows;
        for (const int32_t row : sources) {
            rows += (rows.empty() ? "" : "_") + std::to_string(row);
        }
        return VARS_TO_STR7(type, key_heads, heads, n, sequences, k, slots) + "," +
               VARS_TO_STR6(gate_type, one_matrix, cleared, states_read, moving_cells, rows);
    }

    std::string op_desc(ggml_tensor *) override { return "MUL_MAT_DELTA_NET"; }

    bool run_whole_graph() override { return true; }

    double max_nmse_err() override { return 1e-5; }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        const int64_t state_size = size * size * heads;

        ids                       = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, sequences + moving_cells);
        ggml_tensor * conv_cache  = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, history * channels(), cells() * slots);
        ggml_tensor * delta_cache = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, state_size, cells() * slots);

        x   = new_activations(ctx, k, n * sequences);
        qkv = ggml_mul_mat(ctx, ggml_new_tensor_2d(ctx_weights, type, k, channels() + (one_matrix ? size : 0)), x);
        ggml_build_forward_expand(gf, qkv);

        // Products that a backend does not fuse are moved ahead of the layer in a model, so they stand there too.
        ggml_tensor * sums[2];
        for (int i = 0; i < 2; i++) {
            const bool shared = one_matrix && i == 1;
            gate_weights[i]   = shared ? gate_weights[0] : ggml_new_tensor_2d(ctx_weights, gate_type, k, heads * (one_matrix ? 2 : 1));
            sums[i]           = shared ? sums[0] : ggml_mul_mat(ctx, gate_weights[i], x);
            ggml_build_forward_expand(gf, sums[i]);
        }
        const size_t  stride = sums[0]->nb[1];
        ggml_tensor * beta   = ggml_sigmoid(ctx, ggml_view_4d(ctx, sums[0], 1, heads, n, sequences, sizeof(float), stride, stride * n, 0));
        ggml_tensor * alpha  = ggml_view_3d(ctx, sums[1], heads, n, sequences, stride, stride * n, one_matrix ? heads * sizeof(float) : 0);

        bias  = ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, heads);
        rates = ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, heads);
        ggml_tensor * decay =
            ggml_reshape_4d(ctx, ggml_mul(ctx, ggml_softplus(ctx, ggml_add(ctx, alpha, bias)), rates), 1, heads, n, sequences);

        ggml_tensor * mixed  = ggml_view_3d(ctx, qkv, channels(), n, sequences, qkv->nb[1], qkv->nb[1] * n, 0);
        ggml_tensor * before = ggml_reshape_3d(ctx, load(ctx, conv_cache), history, channels(), sequences);
        ggml_tensor * joined = ggml_concat(ctx, before, ggml_transpose(ctx, mixed), 0);
        store_windows(ctx, conv_cache, joined);
        ggml_tensor * state = ggml_reshape_4d(ctx, load(ctx, delta_cache), size, size, heads, sequences);

        taps                    = ggml_new_tensor_2d(ctx_weights, GGML_TYPE_F32, history + 1, channels());
        ggml_tensor * convolved = ggml_silu(ctx, ggml_ssm_conv(ctx, joined, taps));

        const auto part = [&](int64_t first, int64_t count) {
            return ggml_view_4d(ctx, convolved, size, count, n, sequences, size * sizeof(float), convolved->nb[1], convolved->nb[2],
                                first * size * sizeof(float));
        };
        const auto unit = [&](ggml_tensor * t) { return ggml_scale(ctx, ggml_rms_norm(ctx, t, epsilon / size), 1.0f / sqrtf(size)); };

        ggml_tensor * result = ggml_gated_delta_net(ctx, unit(part(0, key_heads)), unit(part(key_heads, key_heads)),
                                                    part(2 * key_heads, heads), decay, beta, state, slots);

        if (states_read) {
            ggml_set_output(result);
        }

        const int64_t outputs = size * heads * n * sequences;
        const size_t  row     = delta_cache->nb[1];
        ggml_tensor * states  = ggml_view_3d(ctx, result, state_size, sequences, written(), row, row * sequences, outputs * sizeof(float));
        ggml_build_forward_expand(
            gf, ggml_cpy(ctx, states, ggml_view_3d(ctx, delta_cache, state_size, sequences, written(), row, row * cells(), row)));

        watched = { ggml_cont(ctx, conv_cache), ggml_cont(ctx, delta_cache) };
        for (ggml_tensor * cache : watched) {
            ggml_build_forward_expand(gf, cache);
        }
        return ggml_cont(ctx, ggml_view_1d(ctx, result, outputs + (states_read ? state_size : 0), 0));
    }

  protected:
    static constexpr float epsilon = 1e-6f;

    ggml_tensor * x               = nullptr;
    ggml_tensor * qkv             = nullptr;
    ggml_tensor * taps            = nullptr;
    ggml_tensor * bias            = nullptr;
    ggml_tensor * rates           = nullptr;
    ggml_tensor * ids             = nullptr;
    ggml_tensor * gate_weights[2] = {}; // of beta and alpha

    int64_t channels() const { return size * (2 * key_heads + heads); }

    template <typename F>
    static void fill(ggml_tensor * t, const F value) {
        std::vector<float> values(ggml_nelements(t));
        for (size_t i = 0; i < values.size(); i++) {
            values[i] = value(i);
        }
        std::vector<uint8_t> data(ggml_nbytes(t));
        ggml_quantize_chunk(t->type, values.data(), data.data(), 0, ggml_nrows(t), t->ne[0], nullptr);
        ggml_backend_tensor_set(t, data.data(), 0, data.size());
    }

    bool init_own(ggml_tensor * t) override {
        if (t == ids) {
            ggml_backend_tensor_set(t, sources.data(), 0, ggml_nbytes(t));
        } else if (t == rates) {
            fill(t, [](size_t head) { return -std::ldexp(8.0f, -4 * int(head % 4)); }); // from strong decay to weak
        } else if (t == gate_weights[0] || t == gate_weights[1]) {
            fill(t, [&](size_t) { return uniform(-4.0f, 4.0f) / sqrtf(k); });
        } else {
            return false;
        }
        return true;
    }

  private:
    int64_t cells() const { return sequences + moving_cells + 2; }

    int64_t written() const { return std::min(n, slots); }

    ggml_tensor * load(ggml_context * ctx, ggml_tensor * cache) {
        const size_t row = cache->nb[1];
        ggml_build_forward_expand(gf, ggml_fill_inplace(ctx, ggml_view_1d(ctx, cache, cleared ? cache->ne[0] : 0, sources[0] * row), 0.0f));

        ggml_tensor * rows   = ggml_get_rows(ctx, ggml_reshape_2d(ctx, cache, cache->ne[0], cache->ne[1]), ids);
        ggml_tensor * moving = ggml_view_2d(ctx, rows, cache->ne[0], moving_cells, row, sequences * row);
        ggml_build_forward_expand(gf,
                                  ggml_cpy(ctx, moving, ggml_view_2d(ctx, cache, cache->ne[0], moving_cells, row, (1 + sequences) * row)));
        return ggml_view_2d(ctx, rows, cache->ne[0], sequences, row, 0);
    }

    void store_windows(ggml_context * ctx, ggml_tensor * cache, ggml_tensor * joined) {
        const size_t row = cache->nb[1];
        if (slots == 1) {
            ggml_tensor * last = ggml_view_3d(ctx, joined, history, channels(), sequences, joined->nb[1], joined->nb[2], n * sizeof(float));
            ggml_build_forward_expand(gf, ggml_cpy(ctx, last, ggml_view_2d(ctx, cache, cache->ne[0], sequences, row, row)));
            return;
        }
        ggml_tensor * countdown = ggml_cast(ctx, ggml_scale_bias(ctx, ggml_arange(ctx, 0, slots, 1), -1.0f, slots - 1), GGML_TYPE_I32);
        ggml_tensor * order     = ggml_view_1d(ctx, countdown, written(), (slots - written()) * sizeof(int32_t));
        ggml_tensor * windows   = ggml_view_4d(ctx, joined, history, written(), channels(), sequences, sizeof(float), joined->nb[1],
                                               joined->nb[2], (n - written() + 1) * sizeof(float));
        ggml_tensor * targets =
            ggml_view_4d(ctx, cache, history, slots, channels(), sequences, row * cells(), history * sizeof(float), row, row);
        ggml_build_forward_expand(gf, ggml_set_rows(ctx, targets, windows, order));
    }
};
