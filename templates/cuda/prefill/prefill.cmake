# wgmma needs sm_90a, whose code no later chip runs. One file gets it on top of the list, and the driver prefers it to sm_90.
# wgmma takes unsigned weights beside signed activations only from CUDA 12.4 on. With an older toolkit, Hopper uses mma.sync.
if (CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)(90|all)" AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL "12.4")
    set_property(SOURCE "${CMAKE_CURRENT_LIST_DIR}/launch.cu" PROPERTY COMPILE_OPTIONS "--generate-code=arch=compute_90a,code=sm_90a")
endif()
