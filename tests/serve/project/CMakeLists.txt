cmake_minimum_required(VERSION 3.18)
project(stand_in NONE)

# The server is made again only when the series changes this file. Each time leaves a line in `compiled`.
set(source ${CMAKE_SOURCE_DIR}/ggml/src/ggml-cuda/convert.cu)
add_custom_command(
    OUTPUT ${CMAKE_BINARY_DIR}/bin/llama-server
    DEPENDS ${source}
    COMMAND test ${LLAMA_BUILD_SERVER} = ON
    COMMAND test -z "${BREAK}"
    COMMAND echo once >> compiled
    COMMAND sleep 0.3
    COMMAND install -D ${CMAKE_SOURCE_DIR}/llama-server.sh bin/llama-server
    VERBATIM)
add_custom_target(llama-server DEPENDS ${CMAKE_BINARY_DIR}/bin/llama-server)
