formats: format in new_formats
message: |
  ggml: add {{ type_names }}

  The block, reference quantization, a CPU dot product, and the names that
  llama.cpp and gguf-py know a type by. Other backends decline the ops of
  such a type until they have kernels for it.
files:
  - {path: ggml/src/ggml-ternary-blocks.h, template: register/blocks.h.j2}
  - {path: ggml/src/ggml-quants-ternary.h, template: register/quants.h.j2}
  - {path: ggml/src/ggml-backend-ternary.h, template: register/backends.h.j2}
  - {path: ggml/src/ggml-cpu/quants-ternary.h, template: register/cpu-dot.h.j2}
  - {path: ggml/src/ggml-cpu/quants-ternary-simd.h, template: register/cpu-simd.h}
edits:
  # The type.
  - file: ggml/include/ggml.h
    each: format
    site: {kind: enumerator, enum: ggml_type, count: GGML_TYPE_COUNT}
    text: "{{ '%-17s' % format.ggml_type }} = {{ format.type_id }},"
  - file: ggml/src/ggml-common.h
    each: format
    site: {kind: declaration, after: "static_assert(sizeof(block_tq2_0)"}
    template: register/struct.j2
  - file: ggml/src/ggml.c
    each: format
    site: {kind: element, list: type_traits, after: "[GGML_TYPE_TQ2_0]"}
    text: |
      [{{ format.ggml_type }}] = {
          .type_name                = "{{ format.name }}",
          .blck_size                = QK_{{ format.name | upper }},
          .type_size                = sizeof(block_{{ format.name }}),
          .is_quantized             = true,
          .to_float                 = (ggml_to_float_t) dequantize_row_{{ format.name }},
          .from_float_ref           = (ggml_from_float_t) quantize_row_{{ format.name }}_ref,
      },
  - file: ggml/src/ggml.c
    site: {kind: statement, function: ggml_type_name, before: return}
    # Such an id has a block size of 0, like a removed type, which is what upstream's loops and readers test for.
    text: |
      if (!type_traits[type].type_name) {
          return "NO TYPE OF THIS BUILD"; // an id between two that are in use
      }

  # Reference quantization and row validation.
  - file: ggml/src/ggml-quants.h
    each: format
    site: {kind: declaration, after: "GGML_API size_t quantize_nvfp4("}
    text: |

      GGML_API void quantize_row_{{ format.name }}_ref(const float * GGML_RESTRICT x, block_{{ format.name }} * GGML_RESTRICT y, int64_t k);
      GGML_API void dequantize_row_{{ format.name }}(const block_{{ format.name }} * GGML_RESTRICT x, float * GGML_RESTRICT y, int64_t k);
      GGML_API size_t quantize_{{ format.name }}(const float * GGML_RESTRICT src, void * GGML_RESTRICT dst, int64_t nrows, int64_t n_per_row, const float * imatrix);
  - file: ggml/src/ggml-quants.c
    site: {kind: include, after: ggml-impl.h}
    text: '#include "ggml-quants-ternary.h"'
  - file: ggml/src/ggml-quants.c
    each: format
    site: {kind: case, function: ggml_validate_row_data, after: GGML_TYPE_TQ2_0}
    text: |
      case {{ format.ggml_type }}:
          for (size_t i = 0; i < nb; ++i) {
              if (!validate_fp16(((const block_{{ format.name }} *) data)[i].{{ format.scale_field }}, i)) {
                  return false;
              }
          }
          break;
  - file: ggml/src/ggml.c
    each: format
    site: {kind: case, function: ggml_quantize_chunk, after: GGML_TYPE_TQ2_0}
    text: "{{ neighbour | replace('GGML_TYPE_TQ2_0', format.ggml_type) | replace('quantize_tq2_0', 'quantize_' ~ format.name) }}"

  # The CPU computes with the type, and other backends decline it.
  - file: ggml/src/ggml-cpu/ggml-cpu.c
    site: {kind: include, after: ops.h}
    text: '#include "quants-ternary.h"'
  - file: ggml/src/ggml-cpu/ggml-cpu.c
    each: format
    site: {kind: element, list: type_traits_cpu, after: "[GGML_TYPE_TQ2_0]"}
    text: |
      [{{ format.ggml_type }}] = {
          .from_float               = (ggml_from_float_t) quantize_row_{{ format.name }}_ref,
          .vec_dot                  = ggml_vec_dot_{{ format.name }}_q8_0,
          .vec_dot_type             = GGML_TYPE_Q8_0,
          .nrows                    = 1,
      },
  - file: ggml/src/ggml-cpu/ops.cpp
    each: format
    site:
      kind: label
      function:
        - ggml_compute_forward_add
        - ggml_compute_forward_add1
        - ggml_compute_forward_out_prod
        - ggml_compute_forward_get_rows
        - ggml_compute_forward_clamp  # aborts, but has no default
      after: GGML_TYPE_TQ1_0
    text: "case {{ format.ggml_type }}:"
  - file: ggml/src/ggml-backend.cpp
    site: {kind: declaration, before: "bool ggml_backend_dev_supports_op("}
    text: |+
      #include "ggml-backend-ternary.h"

  - file: ggml/src/ggml-backend.cpp
    site: {kind: statement, function: ggml_backend_dev_supports_op, before: return}
    text: |
      if (!ggml_backend_dev_knows_types(device, op)) {
          return false;
      }

  # The loader and llama-quantize.
  - file: include/llama.h
    each: format
    site: {kind: enumerator, enum: llama_ftype}
    text: "{{ '%-32s' % format.llama_ftype }} = {{ format.llama_ftype_id }}, // except 1d tensors"
  - file: src/llama-model-loader.cpp
    each: format
    site: {kind: case, function: llama_ftype_name, after: LLAMA_FTYPE_MOSTLY_TQ2_0}
    text: >-
      {{ neighbour | replace('TQ2_0', format.name | upper) | replace('2.06 bpw', '%.2f bpw' % format.bits_per_weight) }}
  - file: src/llama-model-loader.cpp
    each: format
    site: {kind: case, function: llama_model_loader, after: GGML_TYPE_TQ2_0}
    text: "{{ neighbour | replace('TQ2_0', format.name | upper) }}"
  - file: src/llama-quant.cpp
    each: format
    site: {kind: case, function: llama_ftype_get_default_type, after: LLAMA_FTYPE_MOSTLY_TQ2_0}
    text: "{{ neighbour | replace('TQ2_0', format.name | upper) }}"
  - file: src/llama-quant.cpp
    each: format
    site: {kind: label, function: tensor_type_fallback, after: GGML_TYPE_TQ1_0}
    text: "case {{ format.ggml_type }}:"
  - file: src/llama-quant.cpp
    site: {kind: expression, function: llama_tensor_get_type_impl, after: ftype == LLAMA_FTYPE_MOSTLY_TQ2_0}
    text: "{% for format in formats %} || ftype == {{ format.llama_ftype }}{% endfor %}"
  - file: tools/quantize/quantize.cpp
    each: format
    site: {kind: element, list: QUANT_OPTIONS, after: '"TQ2_0"'}
    text: >-
      { {{ '%-11s' % ('"%s",' % format.name | upper) }} {{ '%-28s' % (format.llama_ftype ~ ',') }}
      " {{ '%.2f' % format.bits_per_weight }} bpw ternarization",           },
  - file: tests/test-quantize-fns.cpp
    site: {kind: expression, function: test_vec_dot_q, after: type == GGML_TYPE_TQ2_0}
    text: "{% for format in formats %} || type == {{ format.ggml_type }}{% endfor %}"
  - file: tests/test-quantize-fns.cpp
    when: formats | rejectattr("fits_mmq") | list
    site: {kind: expression, function: test_vec_dot_q, after: qfns->blck_size == 0, uses: test_size}
    text: " || test_size % qfns->blck_size != 0"

  # gguf-py
  - file: gguf-py/gguf/constants.py
    each: format
    site: {kind: enumerator, enum: GGMLQuantizationType}
    text: "{{ '%-7s' % format.name | upper }} = {{ format.type_id }}"
  - file: gguf-py/gguf/constants.py
    each: format
    site: {kind: enumerator, enum: LlamaFileType}
    text: "MOSTLY_{{ '%-13s' % format.name | upper }} = {{ format.llama_ftype_id }}  # except 1d tensors"
  - file: gguf-py/gguf/constants.py
    each: format
    site: {kind: element, list: GGML_QUANT_SIZES, after: GGMLQuantizationType.TQ2_0}
    text: "GGMLQuantizationType.{{ '%-8s' % (format.name | upper ~ ':') }} ({{ format.weights }}, 2 + {{ format.block_bytes - 2 }}),"
  - file: gguf-py/gguf/quants.py
    each: format
    site: {kind: declaration, after: class TQ2_0}
    template: register/gguf-quant.py.j2
  - file: gguf-py/gguf/scripts/gguf_convert_endian.py
    each: format
    when: tree_has("gguf-py/gguf/scripts/gguf_convert_endian.py", "TQ2_0:((64,")
    site: {kind: element, list: byteswap_tensors, after: gguf.GGMLQuantizationType.TQ2_0}
    text: "gguf.GGMLQuantizationType.{{ format.name | upper }}: (({{ format.scale_offset }}, np.uint16),),"
