#pragma once

// The __CUDA_ARCH__ of the code that the driver has loaded on the current device, so that host and device choose the same tiles.
// 0 for HIP and MUSA.
int ternary_loaded_arch();
