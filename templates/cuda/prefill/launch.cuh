#pragma once

#include "../product/product.cuh"

namespace ggml_ternary {

// Returns false, having launched nothing, if the device, the build or the product does not suit the prefill kernel.
bool launch_prefill(launch_queue & queue, product_desc product);

} // namespace ggml_ternary
