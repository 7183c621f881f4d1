// logits MODEL TOKEN...: prints the logits after each token, computed on the CPU.

#include "llama.h"

#include <cstdio>
#include <cstdlib>

int main(int argc, char ** argv) {
    llama_model_params on_cpu = llama_model_default_params();
    on_cpu.n_gpu_layers       = 0;

    llama_context_params one_thread = llama_context_default_params();
    one_thread.n_threads = one_thread.n_threads_batch = 1;

    llama_model *   model   = llama_model_load_from_file(argv[1], on_cpu);
    llama_context * context = model ? llama_init_from_model(model, one_thread) : nullptr;
    if (!context) {
        return 1;
    }
    for (int i = 2; i < argc; i++) {
        llama_token token = atoi(argv[i]);
        if (llama_decode(context, llama_batch_get_one(&token, 1)) != 0) {
            return 1;
        }
        for (int n = 0; n < llama_vocab_n_tokens(llama_model_get_vocab(model)); n++) {
            printf("%.9g ", llama_get_logits_ith(context, -1)[n]);
        }
    }
    return 0;
}
