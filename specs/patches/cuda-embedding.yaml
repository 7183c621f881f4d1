# A draft model may borrow the embedding. In a tree without `dev_other`, it aborts if that is on a device that it does not use.
when: tree_has("src/llama-context.cpp", "dev_other")
optional: true
requires:
  - {file: src/llama-model-loader.h, contains: weights_map, otherwise: The patch looks for ternary tensors there.}
  - {file: src/llama-model-loader.h, contains: get_tensor_meta, otherwise: The patch finds the embedding with it.}
message: |
  llama: put the embedding of {{ type_names }} models on the GPU

  Beside such quick layers, looking tokens up on the CPU and copying them over
  takes a twentieth of a prompt. The bitnet architecture also computes its
  logits wherever the embedding is.

  The table moves only if it is ternary itself, and so small, or if it is also
  the output matrix, which belongs on the GPU anyway.
files:
  - {path: src/llama-ternary.h, template: llama/llama-ternary.h.j2}
edits:
  - file: src/llama-model.cpp
    site: {kind: include, after: llama-model-loader.h}
    text: '#include "llama-ternary.h"'
  - file: src/llama-model.cpp
    site:
      kind: statement
      function: load_tensors
      after: pimpl->dev_output =
      uses: [ml, pimpl->dev_input, get_layer_buft_list]
    text: |

      if (llama_ternary_offloads_input(ml, get_layer_buft_list(0).dev, pimpl->dev_output.dev)) {
          pimpl->dev_input = pimpl->dev_output;
      }
