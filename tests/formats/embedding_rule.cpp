// Prints where the series puts the input layer of a model on one CUDA device. The arguments are each tensor's name and type id.

#include "llama-ternary.h"

#include <cstdio>
#include <vector>

const char * ggml_backend_dev_name(ggml_backend_dev_t) {
    return "CUDA0";
}

int main(int argc, char ** argv) {
    llama_model_loader       loader;
    std::vector<ggml_tensor> tensors(argc);
    for (int i = 1; i + 1 < argc; i += 2) {
        tensors[i].type             = ggml_type(std::stoi(argv[i + 1]));
        loader.weights_map[argv[i]] = { &tensors[i] };
    }
    printf(llama_ternary_offloads_input(loader, nullptr, nullptr) ? "GPU" : "CPU");
}
