when: not (tree_has("src/llama-arch.cpp", "prism.hadamard") or tree_has("src/llama-model.cpp", "prism.hadamard"))
message: |
  llama: refuse models with rotated weights

  A file with prism.hadamard metadata needs its activations rotated too.
  This tree does not do that, and would compute plausible garbage from it.
edits:
  - file: src/llama-model-loader.cpp
    site: {kind: statement, function: llama_model_loader, after: "n_tensors = weights_map.size()", uses: [n_kv, metadata]}
    text: |

      for (int i = 0; i < n_kv; i++) {
          const std::string key = gguf_get_key(metadata, i);
          if (key.rfind("prism.hadamard.", 0) == 0) {
              throw std::runtime_error(format("the weights are rotated (%s), and this llama.cpp does not implement the rotation; update it", key.c_str()));
          }
      }
