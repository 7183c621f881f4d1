#pragma once

#include "../product/product.cuh"

namespace ggml_ternary {

// Returns false, having launched nothing, if the device, the build or the product does not suit the decode kernel.
// A shared expert must have the type and shape of the routed ones, and one token.
bool launch_decode(launch_queue & queue, product_desc product, const product_desc * shared_expert = nullptr);

} // namespace ggml_ternary
