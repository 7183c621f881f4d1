# tq1gen-logits, the program behind verify's `architectures` rung. It is a project of its own, so that it can be
# built against any tree and any finished build of that tree, and changes neither.
cmake_minimum_required(VERSION 3.18)
project(tq1gen-logits CXX)

set(LLAMA_SOURCE "" CACHE PATH "the llama.cpp checkout")
set(LLAMA_BIN    "" CACHE PATH "the bin/ folder of its build, with shared libraries")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${LLAMA_BIN}" CACHE PATH "where the program goes")

# Upstream's models are too narrow for blocks of 256 weights. Its file is read from the tree and gets one call to resize them.
set(fixtures "${LLAMA_SOURCE}/tests/test-llama-archs.cpp")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${fixtures}")
file(READ "${fixtures}" original)
string(REGEX REPLACE "(const uint32_t n_embd_head *= *n_embd */ *n_head)" "resize(n_embd, n_head, n_ff); \\1" resized "${original}")
if (resized STREQUAL original)
    message(FATAL_ERROR "${fixtures} no longer derives n_embd_head from n_embd and n_head, so its models cannot be resized.")
endif()
file(CONFIGURE OUTPUT upstream-fixtures.inc CONTENT "@resized@" @ONLY)

add_executable(tq1gen-logits fixtures.cpp main.cpp scenarios.cpp weights.cpp)
target_compile_features(tq1gen-logits PRIVATE cxx_std_17)
# Optimizing drops upstream's unused tests, and with them the need for its common library. Only the batch functions
# that are deprecated in newer trees exist in all of them.
target_compile_options(tq1gen-logits PRIVATE -O1 -Wno-deprecated-declarations)
foreach (folder common ggml/include include tests vendor)
    target_include_directories(tq1gen-logits PRIVATE "${LLAMA_SOURCE}/${folder}")
endforeach()
target_include_directories(tq1gen-logits PRIVATE "${CMAKE_BINARY_DIR}")
foreach (library llama ggml ggml-base)
    target_link_libraries(tq1gen-logits PRIVATE "${LLAMA_BIN}/lib${library}.so")
endforeach()
# The backend's library needs the GPU's driver, which a machine that only builds may lack.
target_link_options(tq1gen-logits PRIVATE LINKER:--allow-shlib-undefined)
set_target_properties(tq1gen-logits PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
