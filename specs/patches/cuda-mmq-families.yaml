optional: true  # without it, each GPU has the rows of its table
when: not family_misfit()
formats: patched_has("ggml/src/ggml-cuda/mmq.cuh", "ggml_ternary::mmq_load_tiles<" ~ format.ggml_type)
notes:
  - each: format
    when: format.fits_mmq and patched_has("ggml/src/ggml-cuda/ternary/portable/types.cuh", format.ggml_type) and not patched_has("ggml/src/ggml-cuda/mmq.cuh", "ggml_ternary::mmq_load_tiles<" ~ format.ggml_type)
    text: "{{ format.name }} keeps the MMQ code and tiles that the tree has for it"
  - when: family_misfit()
    text: "each NVIDIA GPU gets the MMQ rows of its table, and not its family's: {{ family_misfit() }}"
message: |
  CUDA: MMQ tiles for each GPU family, for {{ type_names }}

  One table serves Volta and all later GPUs. Rows in front of it let one
  family be tuned without changing another.
files:
  - {path: ggml/src/ggml-cuda/ternary/portable/mmq-families.cuh, template: cuda/portable/mmq-families.cuh.j2}
edits:
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: include, after: mmq-config-blackwell.cuh}
    text: '#include "ternary/portable/mmq-families.cuh"'
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: statement, function: ggml_cuda_mmq_get_config, before: "if (GGML_CUDA_CC_IS_AMD(cc))"}
    text: |
      if (ggml_ternary::mmq_has_type(type) && ggml_ternary::mmq_has_family(ggml_ternary::loaded_arch())) {
          return ggml_ternary::mmq_get_config(type, J, fallback, ggml_ternary::loaded_arch());
      }
  - file: ggml/src/ggml-cuda/mmq.cuh
    site: {kind: statement, function: ggml_cuda_mmq_get_config, before: "#ifdef GGML_USE_HIP"}
    text: |
      #if defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
          if (ggml_ternary::mmq_has_type(type) && ggml_ternary::mmq_has_family(__CUDA_ARCH__)) {
              return ggml_ternary::mmq_get_config(type, J, fallback, __CUDA_ARCH__);
          }
      #endif // defined(__CUDA_ARCH__) && !defined(GGML_USE_HIP) && !defined(GGML_USE_MUSA)
