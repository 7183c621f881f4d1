#pragma once

#include "ggml-cpp.h"
#include "llama-cpp.h"

#include <string>
#include <vector>

// fixtures.cpp: the small models of llama.cpp's own test

struct fixture {
    int         arch;
    bool        moe;
    std::string name;
};

struct head_layout {
    uint32_t size; // 0 keeps upstream's numbers of heads
    uint32_t heads_per_kv;
};

std::vector<fixture> list_fixtures();
gguf_context_ptr     fixture_metadata(const fixture & fixture, head_layout heads);

// weights.cpp: model files

// A lean model is like most published ones. It has no bias or scale that its architecture can do without, and a ternary embedding.
void write_random_model(gguf_context * metadata, ggml_type type, bool lean, const std::string & path);
void write_q8_0_copy(const std::string & source, const std::vector<ggml_type> & types, const std::string & path);

// scenarios.cpp: what is asked of a model

// The logits of each token that the scenario looks at, or nothing if the model cannot do what it asks.
std::vector<float> run_scenario(llama_model * model, const std::string & name, int threads, int filler_cells);

// main.cpp

// What llama.cpp has logged as an error since the last call.
std::string take_errors();
