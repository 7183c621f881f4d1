#pragma once

#include "llama.h"

#include <vector>

constexpr llama_token stand_in_end_of_text = 2;

extern std::vector<float>       stand_in_logits; // of the next token; their number is the vocabulary's size
extern std::vector<llama_token> stand_in_suppressed;
