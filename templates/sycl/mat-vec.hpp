#pragma once

#include "../common.hpp"

// Products of one matrix with a few tokens, or of each of one token's experts with it. Strides are in bytes.
struct ggml_sycl_ternary_mat_vec_args {
    const void * weights;
    const void * activations; // Q8_1
    float *      dst;

    int64_t cols;
    int64_t rows;
    int64_t vectors; // tokens, or with ids the token's experts

    size_t activations_stride;
    size_t dst_stride;

    const int32_t * ids           = nullptr; // the expert for each vector; -1 gives zeros
    size_t          expert_stride = 0;
};

void ggml_sycl_ternary_mat_vec(ggml_type type, const ggml_sycl_ternary_mat_vec_args & args, queue_ptr stream);
