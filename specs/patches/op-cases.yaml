message: |
  tests: op cases for {{ type_names }}

  The stock sweep is mostly one block a row, which hides every stride, and
  its random inputs hide weights that are out of order within a block.
files:
  - {path: tests/test-backend-ops-ternary-inputs.h, template: tests/op-inputs.h}
  - {path: tests/test-backend-ops-ternary-graphs.h, template: tests/op-graphs.h}
  - {path: tests/test-backend-ops-ternary-recorded.h, template: tests/op-recorded.h}
  - {path: tests/test-backend-ops-ternary-rounding.h, template: tests/op-rounding.h}
  - {path: tests/test-backend-ops-ternary-transforms.h, template: tests/op-transforms.h}
  - {path: tests/test-backend-ops-ternary-attention.h, template: tests/op-attention.h.j2}
  - {path: tests/test-backend-ops-ternary-attention-cases.h, template: tests/op-attention-cases.h.j2}
  - {path: tests/test-backend-ops-ternary-moe.h, template: tests/op-moe.h}
  - {path: tests/test-backend-ops-ternary-delta-net.h, template: tests/op-delta-net.h}
  - {path: tests/test-backend-ops-ternary-delta-net-cases.h, template: tests/op-delta-net-cases.h}
  - {path: tests/test-backend-ops-ternary.h, template: tests/op-cases.h.j2}
edits:
  - file: tests/test-backend-ops.cpp
    each: format
    when: format.fits_mmq
    site: {kind: element, list: [all_types, base_types], after: GGML_TYPE_Q2_0}
    text: "{{ format.ggml_type }},"
  - file: tests/test-backend-ops.cpp
    site: {kind: statement, function: make_test_cases_eval, before: "return test_cases"}
    text: |+
      add_ternary_test_cases(test_cases);

  - file: tests/test-backend-ops.cpp
    site: {kind: declaration, after: "static const ggml_type other_types[]"}
    text: |

      #include "test-backend-ops-ternary.h"
