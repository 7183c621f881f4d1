# For test builds on a machine without a GPU, where llama.cpp's SYCL backend refuses to start.
# Give this file as CMAKE_PROJECT_llama.cpp_INCLUDE. The checkout is not changed.

set(helper "${CMAKE_SOURCE_DIR}/ggml/src/ggml-sycl/dpct/helper.hpp")
set(lifted "${CMAKE_BINARY_DIR}/cpu-device/helper.hpp")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${helper}")

file(READ "${helper}" text)
string(REPLACE [[throw std::runtime_error("can not find preferred GPU platform");]] "return result;" text "${text}")
file(WRITE "${lifted}.new" "${text}")
configure_file("${lifted}.new" "${lifted}" COPYONLY)  # only if it differs, or the whole backend would be rebuilt

# The compiler reads the copy in place of the original.
set(overlay "${CMAKE_BINARY_DIR}/cpu-device/overlay.json")
file(CONFIGURE OUTPUT "${overlay}" CONTENT [[
{"version": 0, "roots": [{"type": "file", "name": "@helper@", "external-contents": "@lifted@"}]}
]] @ONLY)
cmake_language(DEFER CALL target_compile_options ggml-sycl PRIVATE "SHELL:-ivfsoverlay \"${overlay}\"")

# The CPU runtime compiles a whole module when one of its kernels first runs, which would take minutes.
cmake_language(DEFER CALL target_link_options ggml-sycl PRIVATE -fsycl-device-code-split=per_kernel)
