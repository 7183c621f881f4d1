// How well a backend rounds activations.

#pragma once

#include "test-backend-ops-ternary-graphs.h"
#include "test-backend-ops-ternary-recorded.h"

// A real model's activations, whose outliers punish a backend that gives too many of them one scale.
// The figure that is checked is the backend's RMS error over the CPU's, both against a product with no rounding.
struct test_ternary_outliers : public test_ternary_mul_mat {
    const ternary_recording & recording;

    // A batch repeats the recorded tokens. So many rows make the figure's own noise about 3%.
    test_ternary_outliers(const ternary_type & ternary, const ternary_recording & recording, int64_t n)
        : test_ternary_mul_mat(ternary, 1024, n, ternary_recording::length), recording(recording) {}

    std::string vars() override { return VARS_TO_STR2(type, n) + ",outliers=" + recording.product; }

    double max_nmse_err() override { return 1.3; }

    double err(const float * backend, const float * cpu, size_t count) override {
        if (count != size_t(m * n) || std::equal(backend, backend + count, cpu)) {
            return std::equal(backend, backend + count, cpu) ? 0.0 : INFINITY; // anything but the result is a sentinel
        }
        const std::vector<double> exact = exact_product();

        double backend_squares = 0.0;
        double cpu_squares     = 0.0;
        for (size_t i = 0; i < count; i++) {
            backend_squares += std::pow(backend[i] - exact[i % exact.size()], 2);
            cpu_squares += std::pow(cpu[i] - exact[i % exact.size()], 2);
        }
        return std::sqrt(backend_squares / cpu_squares);
    }

    ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) override {
        ggml_tensor * product = test_ternary_mul_mat::build(ctx, ctx_weights);
        weights               = product->src[0];
        return product;
    }

  private:
    ggml_tensor * weights = nullptr;

    std::vector<float> recorded_token(int64_t token) const {
        const std::string digits = recording.rows[token % ternary_recording::tokens];

        std::vector<float> values(k);
        for (int64_t i = 0; i < k; i++) {
            values[i] = ggml_bf16_to_fp32({ uint16_t(std::stoul(digits.substr(4 * i, 4), nullptr, 16)) });
        }
        return values;
    }

    std::vector<double> exact_product() const {
        const std::vector<float> matrix = tensor_to_float(weights);

        std::vector<double> results;
        for (int token = 0; token < ternary_recording::tokens; token++) {
            const std::vector<float> x = recorded_token(token);
            for (int64_t row = 0; row < m; row++) {
                results.push_back(std::inner_product(x.begin(), x.end(), &matrix[row * k], 0.0));
            }
        }
        return results;
    }

    bool init_own(ggml_tensor * t) override {
        if (strcmp(t->name, "activations") != 0) {
            return false;
        }
        for (int64_t token = 0; token < n; token++) {
            ggml_backend_tensor_set(t, recorded_token(token).data(), token * t->nb[1], t->nb[1]);
        }
        return true;
    }
};

// Every backend holds these activations exactly, so nothing but the rounding of floats may be left.
struct test_ternary_sparse : public test_ternary_mul_mat {
    test_ternary_sparse(const ternary_type & ternary, int64_t m, int64_t n, int64_t k) : test_ternary_mul_mat(ternary, m, n, k) {
        inputs = TERNARY_SPARSE;
    }

    double max_nmse_err() override { return 1e-6; }
};

static void add_ternary_rounding_cases(std::vector<std::unique_ptr<test_case>> & test_cases, const ternary_type & ternary) {
    for (const ternary_recording & recording : ternary_recordings) {
        for (int n : { 1, 3, 8, 33, 512 }) {
            test_cases.emplace_back(new test_ternary_outliers(ternary, recording, n));
        }
    }
    for (int n : { 9, 130 }) {
        test_cases.emplace_back(new test_ternary_sparse(ternary, 640, n, 27 * 256));
    }
}
