#pragma once

// From ggml's tensors to a product_desc. Each function returns false if the kernels cannot take what it is given.

#include "product.cuh"

namespace ggml_ternary {

// On the current device. False for every type if GGML_CUDA_TERNARY_PORTABLE=1 is set.
bool has_tensor_core_kernels(ggml_type type);

// Whether no kernel writes the tensor. An optimizer writes those that are flagged as parameters.
bool is_constant(const ggml_tensor * tensor);

bool overlap(const ggml_tensor * a, const ggml_tensor * b);

// Everything but the matrices. `weights` is the first of them.
bool describe(product_desc & p, const ggml_tensor * weights, const ggml_tensor * x, const ggml_tensor * ids);

bool add_matrix(product_desc & p, const ggml_tensor * weights, const ggml_tensor * scale, const ggml_tensor * bias,
                const ggml_tensor * dst);

// For a product of one matrix. `glu` is a GLU node, or the MUL of the up product by the gate's ReLU squared.
bool add_gate(product_desc & p, const ggml_tensor * gate, const ggml_tensor * scale, const ggml_tensor * bias, const ggml_tensor * glu);

bool is_fusable_glu(const ggml_tensor * glu);

// Tries the decode kernel and then the prefill kernel.
bool launch_product(launch_queue & queue, const product_desc & p);

} // namespace ggml_ternary
