#pragma once

// As much of llama-model-loader.h as llama-ternary.h uses.

#include "ggml-backend.h"

#include <map>
#include <string>

struct llama_model_loader {
    struct llama_tensor_weight {
        ggml_tensor * tensor;
    };

    std::map<std::string, llama_tensor_weight> weights_map;

    ggml_tensor * get_tensor_meta(const char * name) const {
        const auto found = weights_map.find(name);
        return found == weights_map.end() ? nullptr : found->second.tensor;
    }
};
