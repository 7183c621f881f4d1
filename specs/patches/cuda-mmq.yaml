message: |
  CUDA: MMQ for {{ type_names }}

  The loader expands blocks to Q8_0 tiles, so the dp4a and MMA dot products
  of Q8_0 serve unchanged.
# Where the tree has MMQ code of its own for a format, our rows might name another layout than its loader fills.
formats: >-
  format.fits_mmq and patched_has("ggml/src/ggml-cuda/ternary/portable/types.cuh", format.ggml_type)
  and (tree_has("ggml/src/ggml-cuda/mmq.cuh", "ggml_ternary::mmq_load_tiles<" ~ format.ggml_type)
  or not tree_has("ggml/src/ggml-cuda/mmq.cuh", "DECL_MMQ_CASE(" ~ format.ggml_type))
kernels:
  - {name: mul_mat_q, runs_in: prompts, path: portable}
files:
  - {path: ggml/src/ggml-cuda/ternary/arch.cuh, template: cuda/arch.cuh, shared: true}
  - {path: ggml/src/ggml-cuda/ternary-arch.cu, template: cuda/arch.cu, shared: true}  # HIP and MUSA compile nothing in ternary/
  - {path: ggml/src/ggml-cuda/ternary/portable/mmq-load-tiles.cuh, template: cuda/portable/mmq-load-tiles.cuh.j2}
  - {path: "ggml/src/ggml-cuda/template-instances/mmq-instance-{{ format.name }}.cu", template: cuda/portable/mmq-instance.cu.j2, each: format, keep_existing: true}
edits:
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: include, after: mmq-load-tiles.cuh}
    text: '#include "ternary/portable/mmq-load-tiles.cuh"'
  - file: ggml/src/ggml-cuda/mmq.cuh
    each: format
    site: {kind: label, function: mmq_get_q8_1_ds_layout, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-cuda/mmq.cuh
    each: format
    site: {kind: case, function: mmq_get_dp4a_tile_x_sizes, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:   return MMQ_DP4A_TXS_Q8_0;"
  - file: ggml/src/ggml-cuda/mmq.cuh
    each: format
    site: {kind: case, function: ggml_cuda_mmq_get_util_funcs, after: GGML_TYPE_Q2_0, matches: 2}  # dp4a and MMA
    text: >-
      {{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) | replace('VDR_Q2_0', 'VDR_Q8_0')
      | replace('ggml_cuda_mmq_load_tiles_q2_0<', 'ggml_ternary::mmq_load_tiles<' ~ format.ggml_type ~ ', ') }}
  - file: ggml/src/ggml-cuda/mmq.cuh
    each: format
    site: {kind: declaration, after: "extern DECL_MMQ_CASE(GGML_TYPE_Q2_0)"}
    text: "extern DECL_MMQ_CASE({{ format.ggml_type }});"
  - file: ggml/src/ggml-cuda/mmq-config-*.cuh
    each: format
    site: {kind: mmq_rows, after: GGML_TYPE_Q2_0}
    template: cuda/portable/mmq-rows.j2
  - file: ggml/src/ggml-cuda/mmq.cu
    each: format
    site: {kind: case, function: ggml_cuda_mul_mat_q_switch_type, after: GGML_TYPE_Q2_0}
    text: "{{ neighbour | replace('GGML_TYPE_Q2_0', format.ggml_type) }}"
  - file: ggml/src/ggml-cuda/mmq.cu
    each: format
    site: {kind: label, function: ggml_cuda_should_use_mmq, after: GGML_TYPE_Q2_0}
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-cuda/mmq.cu
    optional: true
    site: {kind: expression, function: ggml_cuda_should_use_mmq, after: ne11 < MMQ_DP4A_MAX_BATCH_SIZE, uses: type}
    # Upstream leaves larger batches to FP16 tensor cores, but cuBLAS computes these types in F32.
    text: " || ggml_ternary::has_portable_kernels(type)"
  - file: ggml/src/ggml-cuda/mmq.cu
    optional: true
    site: {kind: expression, function: ggml_cuda_should_use_mmq, after: type == GGML_TYPE_Q5_1}
    text: " || ggml_ternary::has_portable_kernels(type)"
  - file: ggml/src/ggml-cuda/template-instances/generate_cu_files.py
    each: format
    site: {kind: element, list: TYPES_MMQ, after: '"GGML_TYPE_Q2_0"'}
    text: '"{{ format.ggml_type }}",'
  - file: ggml/src/ggml-cuda/CMakeLists.txt
    site: {kind: cmake, before: 'file(GLOB SRCS "template-instances/mmq*.cu")'}
    text: &glob_comment "# The instances include {{ type_names }}. A build folder globs them again only when this file changes."
  - file: ggml/src/ggml-hip/CMakeLists.txt
    when: tree_has("ggml/src/ggml-hip/CMakeLists.txt", 'file(GLOB SRCS "../ggml-cuda/template-instances/mmq*.cu")')
    site: {kind: cmake, before: 'file(GLOB SRCS "../ggml-cuda/template-instances/mmq*.cu")'}
    text: *glob_comment
  - file: ggml/src/ggml-musa/CMakeLists.txt
    when: tree_has("ggml/src/ggml-musa/CMakeLists.txt", 'file(GLOB SRCS "../ggml-cuda/template-instances/mmq*.cu")')
    site: {kind: cmake, before: 'file(GLOB SRCS "../ggml-cuda/template-instances/mmq*.cu")'}
    text: *glob_comment
