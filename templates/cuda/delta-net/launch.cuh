#pragma once

#include "layer.cuh"

namespace ggml_ternary::delta_net {

// The gates' products need a width that is a multiple of this.
constexpr int GATE_WIDTH_STEP = 16;

// Fills in the scratch memory of the description. False, with nothing launched, if the kernels cannot take the layer.
bool launch_layer(launch_queue & queue, layer_desc layer);

} // namespace ggml_ternary::delta_net
