// Samples with seeded random settings and logits, and prints all that a caller can see of the results.
// A line for each case: its seed, how often the chain got fewer candidates than the vocabulary has, and the results.

#include "sampling.h"
#include "vocabulary_stand_in.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <string_view>

static std::mt19937 generator;
static int          shortlists;

// The linker sends common/sampling.cpp's calls here.
extern "C" void __real_llama_sampler_apply(llama_sampler * sampler, llama_token_data_array * candidates);

extern "C" void __wrap_llama_sampler_apply(llama_sampler * sampler, llama_token_data_array * candidates) {
    const bool is_chain = sampler && std::string_view(llama_sampler_name(sampler)) == "chain";
    shortlists += is_chain && candidates->size < stand_in_logits.size();
    __real_llama_sampler_apply(sampler, candidates);
}

static int  below(int limit) { return generator() % limit; }
static bool one_in(int cases) { return below(cases) == 0; }

template <typename T> static T any_of(std::initializer_list<T> values) { return values.begin()[below(values.size())]; }

// Most settings keep their default in any one case, so that each of the others gets to decide results.
template <typename T> static void sometimes(int cases, T & setting, std::initializer_list<T> values) {
    if (one_in(cases)) {
        setting = any_of(values);
    }
}

// Biases, history and large logits all favour the same few tokens, so that they meet.
static llama_token favoured_token() {
    const int size = stand_in_logits.size();
    return one_in(4) ? below(4) : (below(24) * 7919 + 3) % size;
}

static void choose_logits(int style) {
    std::normal_distribution<float> normal(0.0f, 3.0f);
    const int size = stand_in_logits.size();
    for (int token = 0; token < size; token++) {
        const float logit      = normal(generator);
        const float styles[]   = { logit, std::round(logit), 1.0f, token * 0.01f, logit - token * 0.01f, logit - 20.0f,
                                   one_in(30) ? logit : -INFINITY };
        stand_in_logits[token] = styles[style];
    }
    for (int count = below(12); count > 0; count--) {
        stand_in_logits[favoured_token()] += any_of({ 5.0f, 12.0f });
    }
    for (int count = one_in(5) ? 1 + below(4) : 0; count > 0; count--) {
        stand_in_logits[one_in(2) ? below(size) : below(std::min(size, 40))] = any_of({ NAN, INFINITY, -INFINITY, -0.0f, 3e38f });
    }
}

static void choose_adjustments(common_params_sampling & params) {
    sometimes(3, params.penalty_repeat, { 1.1f, 3.0f, 3.0f, 0.3f });
    sometimes(5, params.penalty_freq, { 0.5f, 9.0f, 3e38f, -6.0f });
    sometimes(5, params.penalty_present, { 1.5f, 20.0f, -9.0f });
    sometimes(2, params.penalty_last_n, { 0, 1, 4, 300, -1 });
    sometimes(4, params.dry_multiplier, { 0.8f, 30.0f, INFINITY, -9.0f });
    sometimes(2, params.dry_allowed_length, { 0, 1 });
    sometimes(3, params.dry_penalty_last_n, { 0, 8, -1 });
    params.dry_sequence_breakers.clear();
    for (int count = one_in(3) ? any_of({ 1, 2, 3, 5, 300 }) : 0; count > 0; count--) {
        const llama_token token = one_in(8) ? any_of({ -1, 1 << 20 }) : favoured_token();
        const float       bias  = one_in(12) ? any_of({ INFINITY, NAN }) : any_of({ 15.0f, 4.0f, 0.0f, -30.0f, -INFINITY });
        if (token != stand_in_end_of_text) { // banning it is an error beside a grammar
            params.logit_bias.push_back({ token, bias });
        }
    }
    stand_in_suppressed.clear();
    for (int count = one_in(6) ? 3 : 0; count > 0; count--) {
        stand_in_suppressed.push_back(favoured_token());
    }
}

static void choose_selection(common_params_sampling & params) {
    sometimes(2, params.top_k, { 1, 2, 3, 5, 20, 128, 129, 0 });
    sometimes(2, params.top_p, { 1.0f, 1.0f, 0.5f });
    sometimes(2, params.min_p, { 0.0f });
    sometimes(3, params.temp, { 0.0f, 1.0f, 5.0f });
    sometimes(8, params.typ_p, { 0.8f });
    sometimes(8, params.xtc_probability, { 0.7f });
    sometimes(8, params.dynatemp_range, { 0.5f });
    sometimes(12, params.top_n_sigma, { 1.5f });
    sometimes(12, params.mirostat, { 1, 2 });
    sometimes(4, params.min_keep, { 3 });
    sometimes(2, params.n_probs, { 10 });
    if (one_in(6)) {
        params.samplers.push_back(any_of({ COMMON_SAMPLER_TYPE_PENALTIES, COMMON_SAMPLER_TYPE_TOP_K, COMMON_SAMPLER_TYPE_ADAPTIVE_P }));
        params.adaptive_target = 0.3f;
        std::shuffle(params.samplers.begin(), params.samplers.end(), generator);
    }
}

static void choose_constraints(common_params_sampling & params) {
    if (one_in(5)) {
        params.grammar = { COMMON_GRAMMAR_TYPE_USER, any_of({ "root ::= [a-f]*", "root ::= (\"d\" [a-c])*" }) };
        params.grammar_lazy = one_in(3);
        params.grammar_triggers = { { COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN, "d" } };
    }
    if (one_in(6)) {
        params.reasoning_budget_tokens = below(4);
        params.reasoning_budget_start  = { 3 };
        params.reasoning_budget_end    = { { 19 } };
        params.reasoning_budget_forced = { (llama_token) stand_in_logits.size() - 1, 19 };
    }
}

static void add_results(std::string & results, llama_token token, const llama_token_data_array & candidates) {
    const std::string_view bytes((const char *) candidates.data, candidates.size * sizeof(llama_token_data));
    results += " " + std::to_string(token) + ":" + std::to_string(candidates.selected) + "/" + std::to_string(candidates.size) +
               ":" + std::to_string(std::hash<std::string_view>()(bytes));
}

static std::string run_case(int seed) {
    generator.seed(seed);
    stand_in_logits.resize(any_of({ 30, 129, 400, 400, 1000, 1531 }));
    common_params_sampling params;
    params.seed = seed;
    if (seed > 0) { // the first case has the server's defaults
        choose_adjustments(params);
        choose_selection(params);
        choose_constraints(params);
    } else {
        stand_in_logits.resize(151936);
    }
    const int  style         = seed > 0 ? below(7) : 0;
    const bool grammar_first = one_in(3);

    std::string results;
    try {
        common_sampler_ptr sampler(common_sampler_init(nullptr, params));
        for (int count = below(80); count > 0; count--) { // the prompt
            common_sampler_accept(sampler.get(), favoured_token(), false);
        }
        if (params.reasoning_budget_tokens >= 0) {
            common_sampler_accept(sampler.get(), params.reasoning_budget_start[0], true);
        }
        for (int step = 0; step < 6; step++) {
            choose_logits(style);
            const llama_token token = common_sampler_sample(sampler.get(), nullptr, 0, grammar_first);
            add_results(results, token, *common_sampler_get_candidates(sampler.get(), false));
            if (token == stand_in_end_of_text) {
                break;
            }
            common_sampler_accept(sampler.get(), token, true);
        }
    } catch (const std::runtime_error & error) { // logits that are not numbers can get a token past the grammar
        results += " " + std::to_string(std::hash<std::string>()(error.what()));
    }
    return results;
}

int main(int, char ** argv) {
    for (int seed = 0; seed < std::stoi(argv[1]); seed++) {
        shortlists                = 0;
        const std::string results = run_case(seed);
        printf("%d\t%d\t%s\n", seed, shortlists, results.c_str());
    }
}
