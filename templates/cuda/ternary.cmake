# The tensor-core kernels for ternary types. HIP, MUSA and older toolkits use only the headers of this folder.
if (CUDAToolkit_VERSION VERSION_GREATER_EQUAL "12.0")
    file(GLOB GGML_SOURCES_TERNARY CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*/*.cu")
    target_sources(ggml-cuda PRIVATE ${GGML_SOURCES_TERNARY})

    file(GLOB GGML_SCRIPTS_TERNARY CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/*/*.cmake")
    foreach (script IN LISTS GGML_SCRIPTS_TERNARY)
        include("${script}")
    endforeach()
endif()
