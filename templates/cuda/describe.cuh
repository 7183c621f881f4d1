#pragma once

// From ggml's tensors to a ternary_product. Each function returns false if the kernels cannot take what it is given.

#include "product.cuh"

// False for every type if GGML_CUDA_TERNARY_PORTABLE=1 is set.
bool ternary_serves(ggml_type type);

// Whether no kernel writes the tensor.
bool ternary_is_constant(const ggml_tensor * tensor);

bool ternary_overlap(const ggml_tensor * a, const ggml_tensor * b);

// Everything but the matrices. `weights` is the first of them.
bool ternary_describe(ternary_product & p, const ggml_tensor * weights, const ggml_tensor * x, const ggml_tensor * ids);

bool ternary_add_matrix(ternary_product & p, const ggml_tensor * weights, const ggml_tensor * scale, const ggml_tensor * bias,
                        const ggml_tensor * dst);

// For a product of one matrix.
bool ternary_add_gate(ternary_product & p, const ggml_tensor * gate, const ggml_tensor * scale, const ggml_tensor * bias,
                      const ggml_tensor * glu);

bool ternary_add_norm(ternary_product & p, const ggml_tensor * weights, float eps);

bool ternary_launch(ggml_backend_cuda_context & ctx, const ternary_product & p);
