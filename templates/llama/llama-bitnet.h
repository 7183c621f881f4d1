#pragma once

// BitNet b1.58 2B4T has an architecture name of its own. It is the bitnet architecture, but for ReLU squared in the
// place of SiLU, so it shares that graph. The file keeps its name, and a llama.cpp without this header still refuses it.

#include "gguf.h"

#include <string>

constexpr const char * LLAMA_ARCH_NAME_BITNET_B158 = "bitnet-b1.58";

// The hyperparameters of this architecture are all of these types.
inline void llama_bitnet_copy_value(gguf_context * metadata, int64_t id, const char * key) {
    switch (gguf_get_kv_type(metadata, id)) {
        case GGUF_TYPE_UINT32:  gguf_set_val_u32 (metadata, key, gguf_get_val_u32 (metadata, id)); break;
        case GGUF_TYPE_FLOAT32: gguf_set_val_f32 (metadata, key, gguf_get_val_f32 (metadata, id)); break;
        case GGUF_TYPE_BOOL:    gguf_set_val_bool(metadata, key, gguf_get_val_bool(metadata, id)); break;
        case GGUF_TYPE_STRING:  gguf_set_val_str (metadata, key, std::string(gguf_get_val_str(metadata, id)).c_str()); break;
        default: break;
    }
}

// Gives each hyperparameter a second key, under the prefix that the bitnet architecture reads.
inline void llama_bitnet_adopt_metadata(gguf_context * metadata, const std::string & arch_name) {
    if (arch_name != LLAMA_ARCH_NAME_BITNET_B158) {
        return;
    }

    const std::string prefix = arch_name + ".";
    for (int64_t id = 0; id < gguf_get_n_kv(metadata); ++id) {
        const std::string key = gguf_get_key(metadata, id);
        if (key.rfind(prefix, 0) == 0) {
            const std::string alias = "bitnet." + key.substr(prefix.size());
            if (gguf_find_key(metadata, alias.c_str()) < 0) {  // llama-quantize saves both keys
                llama_bitnet_copy_value(metadata, id, alias.c_str());
            }
        }
    }

    // The published file has the vocabulary of Llama 3, but does not name its pre-tokenizer.
    constexpr size_t llama3_tokens = 128256;

    const int64_t tokens = gguf_find_key(metadata, "tokenizer.ggml.tokens");
    if (gguf_find_key(metadata, "tokenizer.ggml.pre") < 0 && tokens >= 0 &&
        gguf_get_kv_type(metadata, tokens) == GGUF_TYPE_ARRAY && gguf_get_arr_n(metadata, tokens) == llama3_tokens) {
        gguf_set_val_str(metadata, "tokenizer.ggml.pre", "llama-bpe");
    }
}
