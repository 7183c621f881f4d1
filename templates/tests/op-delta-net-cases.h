// The cases for gated delta net layers.

#pragma once

#include "test-backend-ops-ternary-delta-net.h"

#include <utility>

// A long prompt, whose result must also stay close to the delta rule in doubles: with a head that forgets at once, and one that hardly does.
struct test_ternary_delta_net_long : public test_ternary_delta_net {
    const int64_t fixed = k; // the first columns of x are the same for all tokens

    // How much the other columns count for the keys. Below 1 the keys are nearly parallel, and at 0 they repeat.
    const float key_spread;

    test_ternary_delta_net_long(const ternary_type & ternary, int64_t n, float key_spread)
        : test_ternary_delta_net(ternary, 1, 2, n, 1), key_spread(key_spread) {
        k       = 2 * fixed;
        cleared = true;
    }

    std::string vars() override { return test_ternary_delta_net::vars() + "," + VAR_TO_STR(key_spread); }

    double err(const float * a, const float * b, size_t count) override {
        const bool is_output = int64_t(count) == size * heads * n;
        return std::max(test_ternary_delta_net::err(a, b, count), is_output ? worst_error_against_doubles(a) : 0.0);
    }

    void initialize_tensors(ggml_context * ctx) override {
        test_ternary_delta_net::initialize_tensors(ctx);
        for (ggml_tensor * t = ggml_get_first_tensor(ctx); t != nullptr; t = ggml_get_next_tensor(ctx, t)) {
            if (t == x) {
                const std::vector<float> values = tensor_to_float(x);
                fill(x, [&](int64_t i) { return values[i % k < fixed ? i % k : i]; });
            } else if (t == rates) {
                fill(rates, [](size_t head) { return head == 0 ? -8.0f : -1e-5f; });
            } else if (t == qkv->src[0]) {
                spread_keys(t);
            }
        }
    }

  private:
    static constexpr int64_t row_step = 16;   // the rows of a state are independent, so a few of them are enough
    static constexpr int64_t stretch  = 1024; // tokens whose errors are taken together

    void spread_keys(ggml_tensor * weights) const {
        std::vector<uint8_t> rows(size * weights->nb[1]);
        ggml_backend_tensor_get(weights, rows.data(), rows.size(), rows.size());
        for (size_t block = 0; block < rows.size(); block += weights->nb[0]) {
            if (block % weights->nb[1] >= ggml_row_size(type, fixed)) {
                ggml_fp16_t scale;
                memcpy(&scale, &rows[block + scale_offset], sizeof(scale));
                scale = ggml_fp32_to_fp16(ggml_fp16_to_fp32(scale) * key_spread);
                memcpy(&rows[block + scale_offset], &scale, sizeof(scale));
            }
        }
        ggml_backend_tensor_set(weights, rows.data(), rows.size(), rows.size());
    }

    // The largest NMSE of any head in any stretch, so that a drift cannot hide in the mean. The layer starts from zeros.
    double worst_error_against_doubles(const float * results) const {
        const std::vector<float> mixed = tensor_to_float(qkv), input = tensor_to_float(x), kernel = tensor_to_float(taps);
        const std::vector<float> weights[2] = { tensor_to_float(gate_weights[0]), tensor_to_float(gate_weights[1]) };
        const std::vector<float> biases = tensor_to_float(bias), decay_rates = tensor_to_float(rates);

        const auto dot = [](const auto * a, const auto * b, int64_t length) { return std::inner_product(a, a + length, b, 0.0); };

        std::vector<double> state(heads * size * size), convolved(channels()), errors(heads), squares(heads);
        double              worst = 0.0;
        for (int64_t t = 0; t < n; t++) {
            for (int64_t c = 0; c < channels(); c++) {
                double sum = 0.0;
                for (int64_t back = 0; back <= std::min(history, t); back++) {
                    sum += double(kernel[c * (history + 1) + history - back]) * mixed[(t - back) * channels() + c];
                }
                convolved[c] = sum / (1.0 + std::exp(-sum));
            }
            double *query = &convolved[0], *key = &convolved[size];
            for (double * unit : { query, key }) {
                const double length = std::sqrt(dot(unit, unit, size) + epsilon);
                std::transform(unit, unit + size, unit, [&](double value) { return value / length; });
            }
            for (int64_t head = 0; head < heads; head++) {
                const double beta  = 1.0 / (1.0 + std::exp(-dot(&weights[0][head * k], &input[t * k], k)));
                const double alpha = dot(&weights[1][head * k], &input[t * k], k) + biases[head];
                const double decay = std::exp(decay_rates[head] * std::log1p(std::exp(alpha)));
                for (int64_t j = 0; j < size; j += row_step) {
                    double *     row   = &state[(head * size + j) * size];
                    const double delta = beta * (convolved[(2 + head) * size + j] - decay * dot(row, key, size));
                    for (int64_t i = 0; i < size; i++) {
                        row[i] = decay * row[i] + delta * key[i];
                    }
                    const double expected = dot(row, query, size) / std::sqrt(double(size));
                    errors[head] += std::pow(results[(t * heads + head) * size + j] - expected, 2);
                    squares[head] += expected * expected;
                }
                if ((t + 1) % stretch == 0) {
                    worst = std::max(worst, std::exchange(errors[head], 0.0) / std::exchange(squares[head], 0.0));
                }
            }
        }
        return worst;
    }
};

// The layer does not depend on the type of the product before it, so one type is enough.
static void add_ternary_delta_net_cases(std::vector<std::unique_ptr<test_case>> & test_cases, const ternary_type & ternary) {
    const auto add = [&](int64_t key_heads, int64_t heads, int64_t n, int64_t sequences) -> test_ternary_delta_net & {
        auto * test = new test_ternary_delta_net(ternary, key_heads, heads, n, sequences);
        test_cases.emplace_back(test);
        return *test;
    };

    for (int n : { 1, 3, 7, 45 }) {
        add(2, 6, n, 1);
        add(1, 2, n, 3).sources = { 2, 1, 2 }; // a swap and a fork

        auto & fresh  = add(1, 1, n, 3);
        fresh.sources = { 3, 1, 3 };
        fresh.cleared = true;

        auto & joined     = add(1, 1, n, 1);
        joined.one_matrix = true;
        joined.gate_type  = GGML_TYPE_F32;

        auto & draft  = add(1, 2, n, 1);
        draft.slots   = 4;
        draft.sources = { 7 }; // its own snapshot of two tokens back

        auto & drafts     = add(2, 2, n, 3);
        drafts.slots      = 3;
        drafts.sources    = { 7, 12, 4 }; // the next one's snapshot, its own, and a row outside the batch
        drafts.one_matrix = true;
        drafts.gate_type  = GGML_TYPE_F16;
    }
    for (int n : { 2, 20 }) {
        add(1, 2, n, 1).k *= 21;
        add(1, 2, n, 1).gate_type = GGML_TYPE_Q8_0;
    }
    add(16, 48, 1, 1);
    add(3, 69, 1, 2);
    add(1, 9, 130, 2).sources = { 2, 1 };
    add(1, 1, 40, 1).slots    = 32; // more snapshots than tokens without one

    test_cases.emplace_back(new test_ternary_delta_net_long(ternary, 32768, 1.0f));
    test_cases.emplace_back(new test_ternary_delta_net_long(ternary, 32768, 1.0f / 256));
    test_cases.emplace_back(new test_ternary_delta_net_long(ternary, 2048, 0.0f));

    add(1, 1, 1, 1).cleared = true;

    // What a fused layer must leave alone.
    auto & outside              = add(1, 1, 1, 1);
    outside.sources             = { 0 };
    outside.cleared             = true;
    add(1, 2, 1, 1).states_read = true;
    auto & moving               = add(1, 2, 1, 2);
    moving.moving_cells         = 1;
    moving.sources              = { 1, 3, 2 };
}
