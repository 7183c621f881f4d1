#include "logits.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <regex>
#include <set>
#include <stdexcept>

namespace {

// Tensors with their data, on the way to a file.
class model_file {
  public:
    void add(const ggml_tensor & like, const ggml_type type, const std::vector<float> & values) {
        ggml_tensor         tensor = describe(like, type);
        std::vector<char> & data   = bytes[like.name];

        data.resize(ggml_nbytes(&tensor));
        ggml_quantize_chunk(type, values.data(), data.data(), 0, ggml_nrows(&tensor), tensor.ne[0], nullptr);
        tensor.data = data.data();
        tensors.push_back(tensor);
    }

    void borrow(const ggml_tensor & tensor) { tensors.push_back(tensor); }

    template <typename Filter>
    void write(const gguf_context * metadata, const std::string & path, const Filter & is_wanted) const {
        const gguf_context_ptr file(gguf_init_empty());
        gguf_set_kv(file.get(), metadata);
        gguf_remove_key(file.get(), GGUF_KEY_GENERAL_ALIGNMENT);
        for (const ggml_tensor & tensor : tensors) {
            if (is_wanted(tensor.name)) {
                gguf_add_tensor(file.get(), &tensor);
            }
        }
        if (!gguf_write_to_file(file.get(), path.c_str(), false)) {
            throw std::runtime_error("cannot write " + path);
        }
    }

  private:
    static ggml_tensor describe(const ggml_tensor & like, const ggml_type type) {
        ggml_tensor tensor = {};
        ggml_set_name(&tensor, like.name);
        std::copy_n(like.ne, GGML_MAX_DIMS, tensor.ne);
        tensor.type  = type;
        tensor.nb[0] = ggml_type_size(type);
        tensor.nb[1] = ggml_row_size(type, tensor.ne[0]);
        tensor.nb[2] = tensor.nb[1] * tensor.ne[1];
        tensor.nb[3] = tensor.nb[2] * tensor.ne[2];
        return tensor;
    }

    std::vector<ggml_tensor>                 tensors;
    std::map<std::string, std::vector<char>> bytes;
};

bool matches(const std::string & name, const char * pattern) {
    static std::map<std::string, std::regex> compiled;
    return std::regex_search(name, compiled.try_emplace(pattern, pattern).first->second);
}

std::string in_any_layer(const std::string & name) {
    static const std::regex layer("blk\\.[0-9]+");
    return std::regex_replace(name, layer, "blk");
}

// The projections that ternary training covers. Routers, convolutions and small gates keep their precision.
constexpr char MATRICES[] =
    "^output\\.weight|(attn_(q|k|v|o|qkv|qkv_gate|output|gate|q_a|q_b|kv|kv_a_mqa|kv_b)|ffn_(up|gate|down|gate_up)(_exps|_shexp|_chexps)?|"
    "ffn_(latent|routed)_(up|down)|ssm_(in|out)|shortconv\\.(in|out)_proj)\\.weight";

// A type of one bit stores a zero as +1, which would give every row the same large mean.
bool holds_zero(const ggml_type type) {
    std::vector<float> values(ggml_blck_size(type), 1.0f);
    std::vector<char>  block(ggml_type_size(type));
    values[0] = 0.0f;
    ggml_quantize_chunk(type, values.data(), block.data(), 0, 1, values.size(), nullptr);
    ggml_get_type_traits(type)->to_float(block.data(), values.data(), values.size());
    return values[0] == 0.0f;
}

// Every product keeps the size of its input, so that each layer, and attention within it, has a say in the logits.
std::vector<float> ternary_values(const ggml_tensor & tensor, const ggml_type type, const float gain, std::minstd_rand & random) {
    const int64_t block = ggml_blck_size(type);
    const auto    digit = [&, with_zero = holds_zero(type)] { return with_zero ? int(random() % 3) - 1 : random() % 2 ? 0.8f : -0.8f; };

    std::uniform_real_distribution<float> spread(0.8f, 1.6f);
    std::vector<float>                    values(ggml_nelements(&tensor));
    for (size_t first = 0; first < values.size(); first += block) {
        const float scale = gain * spread(random) / std::sqrt(float(tensor.ne[0]));
        std::generate_n(values.begin() + first, block, [&] { return scale * digit(); });
    }
    return values;
}

std::vector<float> other_values(const ggml_tensor & tensor, const float gain, std::minstd_rand & random) {
    const bool  is_matrix = ggml_n_dims(&tensor) > 1;
    const bool  is_factor = matches(tensor.name, "norm[^.]*\\.weight|scales?(\\.weight)?$|rope_|_resid_(alpha|beta)");
    const bool  is_decay  = matches(tensor.name, "\\.ssm_a(\\.weight)?$");
    const float mean      = is_factor ? 1.0f : is_decay ? -0.3f : 0.0f;
    const float reach     = is_matrix && mean == 0.0f ? std::sqrt(3.0f / tensor.ne[0]) : 0.2f;

    // Experts whose scores nearly tie would be chosen by the rounding, so the router's bias sets them far apart.
    const float step = matches(tensor.name, "exp_probs_b") ? 3.0f : 0.0f;

    std::uniform_real_distribution<float> spread(mean - reach, mean + reach);
    std::vector<float>                    values(ggml_nelements(&tensor));
    for (size_t i = 0; i < values.size(); ++i) {
        values[i] = gain * spread(random) + step * i;
    }
    return values;
}

// Where attention's scores are not divided by the root of the head size, training shrinks the queries instead.
// Random ones of full size would let the rounding decide which cell wins.
float gain(const std::string & architecture, const std::string & name) {
    return matches(architecture + " " + name, "^(gemma(3n|4) .*attn_q_norm|t5 .*attn_q\\.)") ? 0.1f : 1.0f;
}

llama_model_params on_the_cpu() {
    static ggml_backend_dev_t no_devices[] = { nullptr };

    llama_model_params params = llama_model_default_params();
    params.devices            = no_devices;
    params.use_extra_bufts    = false;
    return params;
}

// Without a file, llama.cpp creates every tensor that the architecture can have, and asks for the data of each.
std::map<std::string, ggml_tensor> all_tensors(gguf_context * metadata) {
    std::map<std::string, ggml_tensor> tensors;

    const auto note = [](ggml_tensor * tensor, void * found) { ((decltype(tensors) *) found)->emplace(tensor->name, *tensor); };
    if (!llama_model_ptr(llama_model_init_from_user(metadata, note, &tensors, on_the_cpu()))) {
        throw std::runtime_error(take_errors());
    }
    return tensors;
}

} // namespace

void write_random_model(gguf_context * metadata, const ggml_type type, const bool lean, const std::string & path) {
    std::minstd_rand random;
    model_file       file;

    const std::string architecture = gguf_get_val_str(metadata, gguf_find_key(metadata, "general.architecture"));
    const int64_t     block        = ggml_blck_size(type);
    for (const auto & [name, tensor] : all_tensors(metadata)) {
        if ((matches(name, MATRICES) || (lean && name == "token_embd.weight")) && tensor.ne[0] % block == 0 && tensor.ne[1] > 1) {
            file.add(tensor, type, ternary_values(tensor, type, gain(architecture, name), random));
        } else {
            file.add(tensor, tensor.type, other_values(tensor, gain(architecture, name), random));
        }
    }

    // Only the loader knows which tensors an architecture can do without. It names the first that it misses.
    std::set<std::string> required;
    const auto            is_wanted = [&](const std::string & name) {
        const bool is_extra =
            matches(name, lean ? "\\.(bias|scale|input_scale)$" : "\\.input_scale$") && !matches(name, "exp_probs_b|ssm_");
        return !is_extra || required.count(in_any_layer(name));
    };
    for (;;) {
        file.write(metadata, path, is_wanted);
        if (llama_model_ptr(llama_model_load_from_file(path.c_str(), on_the_cpu()))) {
            return;
        }
        const std::string errors = take_errors();
        std::smatch       missing;
        if (!std::regex_search(errors, missing, std::regex("tensor '([^']+)'")) || !required.insert(in_any_layer(missing[1])).second) {
            throw std::runtime_error(errors);
        }
    }
}

void write_q8_0_copy(const std::string & source, const std::vector<ggml_type> & types, const std::string & path) {
    ggml_context *         loaded = nullptr;
    const gguf_context_ptr metadata(gguf_init_from_file(source.c_str(), { false, &loaded }));
    const ggml_context_ptr owner(loaded);
    if (!metadata) {
        throw std::runtime_error(take_errors());
    }

    model_file file;
    for (int64_t i = 0; i < gguf_get_n_tensors(metadata.get()); ++i) {
        const ggml_tensor * tensor = ggml_get_tensor(loaded, gguf_get_tensor_name(metadata.get(), i));
        if (std::count(types.begin(), types.end(), tensor->type)) {
            std::vector<float> values(ggml_nelements(tensor));
            ggml_get_type_traits(tensor->type)->to_float(tensor->data, values.data(), values.size());
            file.add(*tensor, GGML_TYPE_Q8_0, values);
        } else {
            file.borrow(*tensor);
        }
    }
    file.write(metadata.get(), path, [](const char *) { return true; });
}
