#pragma once

namespace ggml_ternary {

// The __CUDA_ARCH__ of the code that the driver has loaded on the current device, so that host and device choose the same tiles.
// 0 for HIP and MUSA.
int loaded_arch();

// Tells the user, once for each device, which kernels run the ternary types there.
void log_path(const char * path);

} // namespace ggml_ternary
