optional: true  # without it, each GPU has the rows of its table
when: not family_misfit()
formats: patched_has("ggml/src/ggml-cuda/mmq.cuh", "ggml_cuda_mmq_load_tiles_ternary<" ~ format.ggml_type)
notes:
  - each: format
    when: format.fits_mmq and not patched_has("ggml/src/ggml-cuda/mmq.cuh", "ggml_cuda_mmq_load_tiles_ternary<" ~ format.ggml_type)
    text: "{{ format.name }} keeps the MMQ code and tiles that the tree has for it"
  - when: family_misfit()
    text: "each NVIDIA GPU gets the MMQ rows of its table, and not its family's: {{ family_misfit() }}"
message: |
  CUDA: MMQ tiles for each GPU family, for {{ type_names }}

  One table serves Volta and all later GPUs. Rows in front of it let one
  family be tuned without changing another.
files:
  - {path: ggml/src/ggml-cuda/ternary/mmq-families.cuh, template: cuda/mmq-families.cuh.j2}
edits:
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: include, after: mmq-config-blackwell.cuh}
    text: '#include "ternary/mmq-families.cuh"'
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: statement, function: ggml_cuda_mmq_get_config, before: "if (GGML_CUDA_CC_IS_AMD(cc))"}
    text: |
      if (ternary_mmq_has_type(type) && ternary_mmq_has_family(ternary_loaded_arch())) {
          return ternary_mmq_get_config(type, J, fallback, ternary_loaded_arch());
      }
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: statement, function: ggml_cuda_mmq_get_config, before: "#ifdef GGML_USE_HIP"}
    text: |
      #if defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
          if (ternary_mmq_has_type(type) && ternary_mmq_has_family(__CUDA_ARCH__)) {
              return ternary_mmq_get_config(type, J, fallback, __CUDA_ARCH__);
          }
      #endif // defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
