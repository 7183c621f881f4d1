when: tree_has("common/sampling.cpp", "llama_vocab_get_suppress_tokens")
optional: true
requires:
  - file: src/llama-sampler.cpp
    contains: "if (npartial <= 128) { std::partial_sort(cur_p->data, cur_p->data + npartial,"
    otherwise: The shortlist is exact only for a top-k sampler that selects so.
message: |
  common: sample from a shortlist instead of the whole vocabulary

  For each token, the sampler built a candidate for every entry of the
  vocabulary and then searched them for the top k. Beside a forward pass of a
  millisecond, that is a large share of the time.

  One vectorized pass now finds the few hundred candidates that can affect the
  top k. The sampled tokens and their probabilities stay exactly the same. A
  chain that needs every logit still gets them all.
files:
  - {path: common/sampling-shortlist.h, template: llama/sampling-shortlist.h}
edits:
  - file: common/sampling.cpp
    site: {kind: include, after: reasoning-budget.h}
    text: '#include "sampling-shortlist.h"'
  - file: common/sampling.cpp
    site: {kind: declaration, after: mutable int64_t t_total_us}
    text: |

      // whether the next call of set_logits serves the chain alone
      bool may_shortlist = false;
  - file: common/sampling.cpp
    site: {kind: statement, function: set_logits, after: GGML_ASSERT(logits != nullptr), uses: [vocab, cur_p]}
    text: |
      if (std::exchange(may_shortlist, false) && common_shortlist::fill(cur, logits, vocab, chain, params)) {
          cur_p = { cur.data(), cur.size(), -1, false };
          return;
      }
  - file: common/sampling.cpp
    site:
      kind: statement
      function: common_sampler_sample
      after: auto & cur_p =
      uses: [grammar_first && grammar_should_apply(gsmpl), "llama_sampler_apply(rbudget, &cur_p)"]
    text: |

      // a grammar or a forced token can rule out every candidate of a shortlist
      gsmpl->may_shortlist = !(grammar_first && grammar_should_apply(gsmpl)) &&
                             common_reasoning_budget_get_state(rbudget) != REASONING_BUDGET_FORCING;
