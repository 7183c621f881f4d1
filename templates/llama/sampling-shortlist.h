#pragma once

// Hands a sampler chain a few hundred candidates instead of the whole vocabulary, without changing its result.
//
// The usual chain adjusts some logits (bias, penalties, DRY) and then keeps the top k. It finds those with
// std::partial_sort, which in libstdc++, libc++ and Microsoft's library makes a heap of the first k candidates and lets
// each later one in only if it exceeds the heap's least. A candidate that follows k others at least as large therefore
// never touches the heap, and leaving it out changes nothing, not even the order of equal logits.
//
// If the chain can lower up to m logits beforehand, then k + m earlier candidates still include k that are at least as
// large. A candidate that it can raise is always kept.

#include "common.h"
#include "llama.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace common_shortlist {

constexpr int32_t max_top_k     = 128;   // for a larger k, the top-k sampler sorts by buckets instead of with a heap
constexpr size_t  max_biases    = 256;   // in a shortlist, the bias sampler compares each bias with each candidate
constexpr int64_t max_rank      = 4096;  // beyond it, the shortlist is not much shorter than a vocabulary
constexpr float   max_magnitude = 1e30f; // the sum of two such numbers is finite
constexpr int32_t scan_width    = 64;    // logits that are compared at once, with vector instructions

// What a chain does to the logits before its top k.
struct chain_reach {
    int64_t                  rank = 0; // k, plus the number of logits that it can lower
    std::vector<llama_token> raised;   // in ascending order
};

// These return false for a sampler that a shortlist cannot serve. Their comparisons are written so that NaN fails them.
inline bool add_biases(chain_reach & reach, const common_params_sampling & params, const llama_vocab * vocab) {
    int32_t             n_suppressed = 0;
    const llama_token * suppressed   = llama_vocab_get_suppress_tokens(vocab, &n_suppressed);
    if (params.logit_bias.size() + n_suppressed > max_biases) {
        return false;
    }

    std::vector<llama_token> tokens(suppressed, suppressed + n_suppressed);
    for (const llama_logit_bias & bias : params.logit_bias) {
        if (!(bias.bias < max_magnitude)) {
            return false;
        }
        if (bias.bias > 0.0f) {
            reach.raised.push_back(bias.token);
        }
        tokens.push_back(bias.token);
    }
    std::sort(reach.raised.begin(), reach.raised.end());
    reach.rank += tokens.size() - reach.raised.size();

    // Of two biases for one token, the sampler applies both in a whole vocabulary, but only the first in a shortlist.
    std::sort(tokens.begin(), tokens.end());
    return std::adjacent_find(tokens.begin(), tokens.end()) == tokens.end();
}

inline bool add_penalties(chain_reach & reach, const common_params_sampling & params) {
    reach.rank += params.penalty_last_n;
    return params.penalty_last_n >= 0 && params.penalty_repeat >= 1.0f && params.penalty_freq >= 0.0f &&
           params.penalty_present >= 0.0f;
}

inline bool add_dry(chain_reach & reach, const common_params_sampling & params) {
    reach.rank += params.dry_penalty_last_n;
    return params.dry_penalty_last_n >= 0 && params.dry_multiplier >= 0.0f;
}

// Goes by the samplers' names, so that one which is unknown here, or which runs on a backend, rules a shortlist out.
inline std::optional<chain_reach> reach_of(llama_sampler *                chain,
                                           const common_params_sampling & params,
                                           const llama_vocab *            vocab) {
    chain_reach reach;
    for (int i = 0; i < llama_sampler_chain_n(chain); i++) {
        const std::string_view name = llama_sampler_name(llama_sampler_chain_get(chain, i));
        if (name == "top-k" && params.top_k <= max_top_k) {
            reach.rank += params.top_k;
            return reach;
        }
        const bool is_disabled = name.substr(0, 1) == "?";
        const bool is_known    = is_disabled || (name == "logit-bias" && add_biases(reach, params, vocab)) ||
                              (name == "penalties" && add_penalties(reach, params)) ||
                              (name == "dry" && add_dry(reach, params));
        if (!is_known) {
            break;
        }
    }
    return std::nullopt;
}

inline bool any_exceeds(const float * logits, float threshold) {
    int32_t count = 0;
    for (int32_t i = 0; i < scan_width; i++) {
        count += logits[i] > threshold;
    }
    return count > 0;
}

// Appends, in order, the tokens from `begin` to `end` that exceed the least of `largest`, and keeps that min-heap current.
inline void scan(const float *                   logits,
                 llama_token                     begin,
                 llama_token                     end,
                 std::vector<float> &            largest,
                 std::vector<llama_token_data> & candidates) {
    for (llama_token first = begin; first < end; first += scan_width) {
        const llama_token last = std::min(first + scan_width, end);
        if (last - first == scan_width && !any_exceeds(logits + first, largest.front())) {
            continue;
        }
        for (llama_token token = first; token < last; token++) {
            if (logits[token] > largest.front()) {
                candidates.push_back({ token, logits[token], 0.0f });
                std::pop_heap(largest.begin(), largest.end(), std::greater<float>());
                largest.back() = logits[token];
                std::push_heap(largest.begin(), largest.end(), std::greater<float>());
            }
        }
    }
}

// Fills `candidates` with all that `chain` can choose from, or returns false if it needs the whole vocabulary.
inline bool fill(std::vector<llama_token_data> & candidates,
                 const float *                   logits,
                 const llama_vocab *             vocab,
                 llama_sampler *                 chain,
                 const common_params_sampling &  params) {
    const llama_token                n_vocab = llama_vocab_n_tokens(vocab);
    const std::optional<chain_reach> reach   = reach_of(chain, params, vocab);
    if (!reach || reach->rank > std::min<int64_t>(max_rank, n_vocab)) {
        return false;
    }

    // A NaN among the first candidates would disorder the sampler's heap, and a penalty can make one from infinity.
    // A later NaN is harmless, since it exceeds nothing.
    std::vector<float> largest(logits, logits + reach->rank);
    if (!std::all_of(largest.begin(), largest.end(), [](float logit) { return logit < max_magnitude; })) {
        return false;
    }
    std::make_heap(largest.begin(), largest.end(), std::greater<float>());

    candidates.clear();
    llama_token next = 0;
    for (; next < reach->rank; next++) {
        candidates.push_back({ next, logits[next], 0.0f });
    }
    for (const llama_token token : reach->raised) {
        if (token >= next && token < n_vocab) {
            scan(logits, next, token, largest, candidates);
            candidates.push_back({ token, logits[token], 0.0f });
            next = token + 1;
        }
    }
    scan(logits, next, n_vocab, largest, candidates);
    return true;
}

} // namespace common_shortlist
