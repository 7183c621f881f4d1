// Writes small models of llama.cpp's architectures, and records the logits that a device gives for a model.
// tq1gen compares the records. Each line of output is flushed, so that it can tell where a crash happened.

#include "logits.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <utility>

// libllama exports this for its own tests. The header that declares it takes long to compile.
const std::vector<std::pair<std::string, ggml_tensor *>> & llama_internal_get_tensor_map(const llama_model * model);

static const char USAGE[] = R"(usage: tq1gen-logits list
       tq1gen-logits write ARCHITECTURE dense|moe TYPE HEAD_SIZE HEADS_PER_KV lean|full MODEL
       tq1gen-logits copy MODEL Q8_0_MODEL TYPE,...
       tq1gen-logits run DEVICE|none THREADS FILLER_CELLS [MODEL SCENARIO,... PREFIX]...

`run` writes F32 logits to PREFIX.SCENARIO. The scenarios are prompt, tokens, unified, separate, draft and long.
)";

using arguments = std::vector<std::string>;

static std::string errors;

std::string take_errors() {
    return std::exchange(errors, {});
}

static void log_problems(const ggml_log_level level, const char * text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        errors += text;
    }
    if (level == GGML_LOG_LEVEL_ERROR || level == GGML_LOG_LEVEL_WARN) {
        fputs(text, stderr);
    }
}

static std::vector<std::string> split(const std::string & list) {
    std::vector<std::string> items;
    std::istringstream       stream(list);
    for (std::string item; std::getline(stream, item, ',');) {
        items.push_back(item);
    }
    return items;
}

static ggml_type type_named(const std::string & name) {
    for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
        const char * known = ggml_type_name(ggml_type(type));
        if (known && name == known) {
            return ggml_type(type);
        }
    }
    throw std::runtime_error("this llama.cpp has no type " + name);
}

static void write(const arguments & args) {
    for (const fixture & fixture : list_fixtures()) {
        if (fixture.name == args[1] && fixture.moe == (args[2] == "moe")) {
            const head_layout heads = { uint32_t(std::stoul(args[4])), uint32_t(std::stoul(args[5])) };
            return write_random_model(fixture_metadata(fixture, heads).get(), type_named(args[3]), args[6] == "lean", args[7]);
        }
    }
    throw std::runtime_error("this llama.cpp has no " + args[2] + " model of " + args[1]);
}

static void copy(const arguments & args) {
    std::vector<ggml_type> types;
    for (const std::string & name : split(args[3])) {
        types.push_back(type_named(name));
    }
    write_q8_0_copy(args[1], types, args[2]);
}

static int count_in_metadata(const llama_model * model, const std::string & key) {
    char text[64] = "";
    llama_model_meta_val_str(model, "general.architecture", text, sizeof(text));
    return llama_model_meta_val_str(model, (text + ("." + key)).c_str(), text, sizeof(text)) > 0 ? atoi(text) : 0;
}

// llama.cpp quietly leaves a matrix on the CPU if the device declines its type. Embeddings may stay there by design.
static void describe(const llama_model * model) {
    int on_host   = 0;
    int on_device = 0;
    for (const auto & [name, tensor] : llama_internal_get_tensor_map(model)) {
        if (ggml_is_quantized(tensor->type) && name.find("embd") == std::string::npos) {
            ++(ggml_backend_buffer_is_host(tensor->buffer) ? on_host : on_device);
        }
    }
    const bool routed = count_in_metadata(model, "expert_used_count") < count_in_metadata(model, "expert_count");
    std::cout << "loaded vocabulary=" << llama_vocab_n_tokens(llama_model_get_vocab(model)) << " on_host=" << on_host
              << " on_device=" << on_device << " routed=" << routed << std::endl;
}

static void run(const arguments & args) {
    ggml_backend_dev_t devices[2] = { args[1] == "none" ? nullptr : ggml_backend_dev_by_name(args[1].c_str()), nullptr };
    if (args[1] != "none" && !devices[0]) {
        throw std::runtime_error("there is no device " + args[1]);
    }
    llama_model_params params = llama_model_default_params();
    params.devices            = devices;
    params.n_gpu_layers       = 999;
    params.use_extra_bufts    = false;
    params.progress_callback  = [](float, void *) { return true; };

    for (size_t i = 4; i < args.size(); i += 3) {
        std::cout << "model " << args[i + 2] << std::endl;
        const llama_model_ptr model(llama_model_load_from_file(args[i].c_str(), params));
        if (!model) {
            throw std::runtime_error(take_errors());
        }
        describe(model.get());
        for (const std::string & scenario : split(args[i + 1])) {
            std::cout << "start " << scenario << std::endl;
            const std::vector<float> logits = run_scenario(model.get(), scenario, std::stoi(args[2]), std::stoi(args[3]));

            std::ofstream file(args[i + 2] + "." + scenario, std::ios::binary);
            file.exceptions(std::ios::failbit | std::ios::badbit);
            file.write((const char *) logits.data(), logits.size() * sizeof(float));
            file.close();
            std::cout << "end " << scenario << std::endl;
        }
    }
}

int main(int argc, char ** argv) try {
    const arguments   args(argv + 1, argv + argc);
    const std::string command = args.empty() ? "" : args[0];

    llama_log_set(log_problems, nullptr);
    if (command == "list" && args.size() == 1) {
        for (const fixture & fixture : list_fixtures()) {
            std::cout << fixture.name << (fixture.moe ? " moe" : " dense") << std::endl;
        }
    } else if (command == "write" && args.size() == 8) {
        llama_backend_init();
        write(args);
    } else if (command == "copy" && args.size() == 4) {
        copy(args);
    } else if (command == "run" && args.size() >= 4 && args.size() % 3 == 1) {
        llama_backend_init();
        run(args);
    } else {
        std::cerr << USAGE;
        return 2;
    }
} catch (const std::exception & error) {
    std::cerr << "error: " << error.what() << std::endl;
    return 1;
}
