when: archs | selectattr("compute_capability") | list
formats: not format.tensor_core_obstacle
message: |
  CUDA: describe products of {{ type_names }} for tensor-core kernels

  These are the parts that the next patches share: PTX wrappers, the rule for
  programmatic dependent launch, and a product as a kernel sees it.
files:
  - {path: ggml/src/ggml-cuda/ternary/formats/packing.cuh, template: formats/packing.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/formats/formats.cuh, template: formats/formats.cuh.j2, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/arch.cuh, template: cuda/arch.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary-arch.cu, template: cuda/arch.cu, shared: true}
  - {path: ggml/src/ggml-cuda/ternary/ternary.cmake, template: cuda/ternary.cmake}
  - {path: ggml/src/ggml-cuda/ternary/tiles.cuh, template: cuda/tiles.cuh.j2}
  - {path: ggml/src/ggml-cuda/ternary/launch.cuh, template: cuda/launch.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/copy.cuh, template: cuda/ptx/copy.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/mbarrier.cuh, template: cuda/ptx/mbarrier.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/mma.cuh, template: cuda/ptx/mma.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/mma-f16.cuh, template: cuda/ptx/mma-f16.cuh}
  - {path: ggml/src/ggml-cuda/ternary/ptx/warp.cuh, template: cuda/ptx/warp.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/pipeline.cuh, template: cuda/product/pipeline.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/product.cuh, template: cuda/product/product.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/transform.cuh, template: cuda/product/transform.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/describe.cuh, template: cuda/product/describe.cuh}
  - {path: ggml/src/ggml-cuda/ternary/product/describe.cu, template: cuda/product/describe.cu.j2}
edits:
  - file: ggml/src/ggml-cuda/CMakeLists.txt
    site: {kind: cmake, after: ggml_add_backend_library(ggml-cuda}
    text: |

      include(ternary/ternary.cmake)
