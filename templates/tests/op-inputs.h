// The base of the ternary cases: it makes their inputs and compares their results.

#pragma once

#include <cmath>
#include <numeric>

struct ternary_type {
    ggml_type type;
    size_t    scale_offset; // of the fp16 scale within a block; every other byte holds digits
};

enum ternary_inputs {
    TERNARY_RANDOM,      // activations whose size changes from block to block, so that a misplaced scale shows
    TERNARY_EXACT,       // activations that int8 holds exactly, for results too few to average rounding out
    TERNARY_SPARSE,      // one activation in each 128, all of one size, which int8 holds exactly in a Hadamard basis too
    TERNARY_ONE_HOT,     // token i picks out weight i
    TERNARY_ALL_4096,    // the sum of 32 of these overflows fp16
    TERNARY_SPIKE,       // one activation of each token is beyond fp16
    TERNARY_ZEROS,       // half of the activation blocks and half of the weight scales are zero
    TERNARY_WIDE_SCALES, // weight scales from 2^-10 to 2^4
    TERNARY_TINY_SCALES, // weight scales that are subnormal in fp16
};

static std::string var_to_str(ternary_inputs inputs) {
    static const char * names[] = { "random", "exact", "sparse", "one_hot", "all_4096", "spike", "zeros", "wide", "tiny" };
    return names[inputs];
}

static std::string var_to_str(ggml_backend_buffer_usage usage) {
    switch (usage) {
        case GGML_BACKEND_BUFFER_USAGE_WEIGHTS: return "weights";
        case GGML_BACKEND_BUFFER_USAGE_COMPUTE: return "compute";
        default: return "any";
    }
}

// What the cases below share: inputs that are quick to make and the same in every run, and a check of each element.
struct test_ternary : public test_case {
    static constexpr int64_t group = 256; // the most activations that any backend gives one scale

    const ggml_type type;
    const size_t    scale_offset;

    ternary_inputs inputs = TERNARY_RANDOM;

    // A backend may read a buffer of weights before the previous kernel has ended.
    ggml_backend_buffer_usage usage = GGML_BACKEND_BUFFER_USAGE_WEIGHTS;

    // Every token goes to the same experts, and the others get none.
    bool same_experts = false;

    explicit test_ternary(const ternary_type & ternary) : type(ternary.type), scale_offset(ternary.scale_offset) {}

    virtual ggml_tensor * build(ggml_context * ctx, ggml_context * ctx_weights) = 0;

    ggml_tensor * build_graph(ggml_context * ctx) override { return build_graph(ctx, nullptr); }

    ggml_tensor * build_graph(ggml_context * ctx, ggml_context * ctx_weights) override {
        rng.seed(std::hash<std::string>()(vars()));
        out = build(ctx, ctx_weights ? ctx_weights : ctx);
        ggml_set_name(out, "out");
        return out;
    }

    bool use_weight_context() override { return usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS; }

    // A whole graph has only these compared, so the sentinels must be among them.
    std::vector<ggml_tensor *> fusion_test_nodes() override {
        std::vector<ggml_tensor *> nodes;
        if (run_whole_graph()) {
            nodes = sentinels;
            nodes.insert(nodes.end(), watched.begin(), watched.end());
            nodes.push_back(out);
        }
        return nodes;
    }

    double max_nmse_err() override { return 5e-4; }

    // One wrong row in 20000 passes on NMSE alone, so no element may be off by a quarter of its expected size either.
    double err(const float * a, const float * b, size_t n) override {
        const double mean_square = std::inner_product(b, b + n, b, 0.0) / n;

        double worst = 0.0;
        for (size_t i = 0; i < n; i++) {
            if (a[i] != b[i]) {
                const double difference = double(a[i]) - b[i];
                worst                   = std::max(worst, difference * difference / (double(b[i]) * b[i] + mean_square));
            }
        }
        return worst == 0.0 ? 0.0 : std::max(nmse(a, b, n), worst * 16 * max_nmse_err());
    }

    void initialize_tensors(ggml_context * ctx) override {
        if (usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE) {
            // Nothing clears the padding after a tensor in a compute buffer. These bytes are NaN in fp16.
            ggml_backend_buffer_set_usage(out->buffer, usage);
            ggml_backend_buffer_clear(out->buffer, 0xff);
        }
        for (ggml_tensor * t = ggml_get_first_tensor(ctx); t != nullptr; t = ggml_get_next_tensor(ctx, t)) {
            if (t->view_src || init_own(t)) {
                continue;
            }
            if (t->op != GGML_OP_NONE) {
                ggml_backend_tensor_memset(t, 0xff, 0, ggml_nbytes(t)); // an element that no kernel writes stays NaN
            } else if (t->type == type) {
                init_weights(t);
            } else if (t->type == GGML_TYPE_I32) {
                init_ids(t);
            } else {
                init_floats(t, strcmp(t->name, "activations") == 0 ? inputs : TERNARY_RANDOM);
            }
        }
    }

  protected:
    std::vector<ggml_tensor *> watched; // nodes of a whole graph that are compared besides the last

    // Returns true for a tensor that the case fills itself.
    virtual bool init_own(ggml_tensor *) { return false; }

    int64_t row_length(int64_t at_least) const {
        return (at_least + ggml_blck_size(type) - 1) / ggml_blck_size(type) * ggml_blck_size(type);
    }

    float uniform(float min, float max) { return min + (max - min) * (rng() >> 40) / float(1 << 24); }

    ggml_tensor * new_activations(ggml_context * ctx, int64_t k, int64_t ne1, int64_t ne2 = 1, int64_t ne3 = 1) {
        return ggml_set_name(ggml_new_tensor_4d(ctx, GGML_TYPE_F32, k, ne1, ne2, ne3), "activations");
    }

    ggml_tensor * weighted_norm(ggml_context * ctx, ggml_context * ctx_weights, ggml_tensor * x) {
        return ggml_mul(ctx, ggml_rms_norm(ctx, x, 1e-6f), ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, x->ne[0]));
    }

    // As in BitNet, where each matrix has a scale of its own.
    ggml_tensor * with_scale(ggml_context * ctx, ggml_context * ctx_weights, ggml_tensor * y) {
        return ggml_mul(ctx, y, ggml_new_tensor_1d(ctx_weights, GGML_TYPE_F32, 1));
    }

    // As in a model: the first few of each token's ranking of the experts.
    ggml_tensor * new_ids(ggml_context * ctx, int64_t n_mats, int64_t n_used, int64_t n) {
        ggml_tensor * ranking = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, n_mats, n);
        return ggml_view_2d(ctx, ranking, n_used, n, ranking->nb[1], 0);
    }

  private:
    std::mt19937_64 rng;
    ggml_tensor *   out = nullptr;

    float weight_scale(int64_t k) {
        const float scale = uniform(0.5f, 1.5f) * (rng() % 2 ? 1 : -1);
        if (inputs == TERNARY_WIDE_SCALES) {
            return std::ldexp(scale, int(rng() % 15) - 10);
        }
        if (inputs == TERNARY_TINY_SCALES) {
            return std::ldexp(scale, -17);
        }
        if (inputs == TERNARY_ZEROS && rng() % 2) {
            return 0.0f;
        }
        return scale * 4 / std::sqrt(float(k)); // results of a few units, where the activation functions bend
    }

    // Random bytes reach the codes that the quantizer never writes. Drawing from a pool keeps large matrices quick.
    void init_weights(ggml_tensor * t) {
        const size_t block_size = ggml_type_size(type);
        const size_t n_blocks   = ggml_nbytes(t) / block_size;
        const size_t n_pool     = std::min<size_t>(n_blocks, 4096);

        std::vector<uint8_t> data(ggml_nbytes(t));
        for (size_t i = 0; i < n_blocks; i++) {
            uint8_t * block = &data[i * block_size];
            if (i < n_pool) {
                std::generate_n(block, block_size, [&] { return uint8_t(rng()); });
                const ggml_fp16_t d = ggml_fp32_to_fp16(weight_scale(t->ne[0]));
                memcpy(block + scale_offset, &d, sizeof(d));
            } else {
                memcpy(block, &data[rng() % n_pool * block_size], block_size);
            }
        }
        ggml_backend_tensor_set(t, data.data(), 0, data.size());
    }

    void init_ids(ggml_tensor * t) {
        std::vector<int32_t> row(t->ne[0]);
        std::iota(row.begin(), row.end(), 0);
        for (int64_t i = 0; i < ggml_nrows(t); i++) {
            if (i == 0 || !same_experts) {
                std::shuffle(row.begin(), row.end(), rng);
            }
            ggml_backend_tensor_set(t, row.data(), i * t->nb[1], t->nb[1]);
        }
    }

    void init_floats(ggml_tensor * t, ternary_inputs kind) {
        const int64_t k = t->ne[0];

        std::vector<float> data(ggml_nelements(t));
        float              group_size = 0.0f;
        float              size       = 0.0f;
        int64_t            chosen     = 0;
        for (size_t i = 0; i < data.size(); i++) {
            const int64_t row = i / k;
            const int64_t col = i % k;
            if (col % group == 0) {
                group_size = kind == TERNARY_ZEROS && rng() % 2 ? 0.0f : std::ldexp(1.0f, int(rng() % 3) - 1);
            }
            if (col % 32 == 0) {
                size = group_size * uniform(0.3f, 1.0f);
            }
            if (kind == TERNARY_RANDOM) {
                data[i] = uniform(-size, size);
            } else if (kind == TERNARY_SPARSE) {
                chosen  = col % 128 == 0 ? col + rng() % 128 : chosen;
                data[i] = col == chosen ? std::copysign(127 / 16.0f, uniform(-1.0f, 1.0f)) : 0.0f; // sums as large as dense ones
            } else if (kind == TERNARY_ONE_HOT) {
                data[i] = col == row % k ? 127 / 128.0f : 0.0f;
            } else if (kind == TERNARY_ALL_4096) {
                data[i] = 4096.0f;
            } else if (kind == TERNARY_SPIKE && col == row * 97 % k) {
                data[i] = 1e5f;
            } else {
                // With 127 steps somewhere in each 32 values, every backend's quantizer finds the same step.
                data[i] = group_size / 128 * (col % 32 == row % 32 ? 127 : int(rng() % 255) - 127);
            }
        }
        ggml_backend_tensor_set(t, data.data(), 0, ggml_nbytes(t));
    }
};
