message: |
  CUDA: let a build say that it serves {{ type_names }}

  One exported C function names the formats, so that a build can be told
  from an unpatched one without a GPU.
edits:
  - file: ggml/src/ggml-cuda/ggml-cuda.cu
    site: {kind: declaration, after: "static const ggml_backend_reg_i ggml_backend_cuda_reg_interface"}
    template: register/series-id.j2
