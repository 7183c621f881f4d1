# A draft model may borrow the embedding. In a tree without `dev_other`, it aborts if that is on a device that it does not use.
when: >-
  tree_has("src/llama-context.cpp", "dev_other")
  and tree_has("src/llama-model-loader.h", "weights_map") and tree_has("src/llama-model-loader.h", "get_tensor_meta")
optional: true
message: |
  llama: put the embedding of {{ type_names }} models on the GPU

  Beside such quick layers, looking tokens up on the CPU and copying them over
  takes a twentieth of a prompt. The bitnet architecture also computes its
  logits wherever the embedding is.

  The table moves only if it is ternary itself, and so small, or if it is also
  the output matrix, which belongs on the GPU anyway.
edits:
  - file: src/llama-model.cpp
    site:
      kind: statement
      function: load_tensors
      after: pimpl->dev_output =
      uses: [ml, pimpl->dev_input, get_layer_buft_list]
    text: |

      // a ternary model on one CUDA device takes its input layer along, if the embedding is small or is also the output matrix
      {
          const auto is_ternary = [](const ggml_tensor * t) {
              return t && ({% for format in formats %}t->type == {{ format.ggml_type }}{{ " || " if not loop.last }}{% endfor %});
          };
          bool has_ternary = false;
          for (const auto & weight : ml.weights_map) {
              has_ternary = has_ternary || is_ternary(weight.second.tensor);
          }
          const auto has = [&](const char * name) { return ml.get_tensor_meta(name) != nullptr; };

          ggml_backend_dev_t dev = pimpl->dev_output.dev;

          const bool is_small    = is_ternary(ml.get_tensor_meta("token_embd.weight"));
          const bool is_tied     = has("output_norm.weight") && !has("output.weight");
          const bool more_tables = has("per_layer_token_embd.weight") || has("value_embd.weight");
          const bool on_one_cuda = get_layer_buft_list(0).dev == dev && std::string(ggml_backend_dev_name(dev)).rfind("CUDA", 0) == 0;
          if (has_ternary && (is_small || is_tied) && !more_tables && on_one_cuda) {
              pimpl->dev_input = pimpl->dev_output;
          }
      }
