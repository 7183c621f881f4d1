#include "logits.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <stdexcept>

namespace {

constexpr int BATCH     = 512;
constexpr int CELLS     = 256; // for each sequence
constexpr int MAX_DRAFT = 3;

// The next tokens of one sequence.
struct feed {
    llama_seq_id sequence;
    int          tokens;
};

class conversation {
  public:
    std::vector<float> logits; // of the tokens given to `observe`

    conversation(llama_model * model, const llama_context_params & params)
        : context(llama_init_from_model(model, params)), vocabulary(llama_vocab_n_tokens(llama_model_get_vocab(model))) {
        if (!context) {
            throw std::runtime_error(take_errors());
        }
        if (llama_model_has_encoder(model)) {
            process(llama_encode, { { 0, 21 } }, 0);
            lengths.clear();
        }
    }

    void read(const std::vector<feed> & feeds) { process(llama_decode, feeds, 1); }

    void observe(const std::vector<feed> & feeds) {
        for (int i = 0, count = process(llama_decode, feeds, BATCH); i < count; ++i) {
            const float * row = llama_get_logits_ith(context.get(), i);
            if (!row) {
                throw std::runtime_error(take_errors());
            }
            logits.insert(logits.end(), row, row + vocabulary);
        }
    }

    // Takes back a sequence's last tokens. Others will follow in their place, so that a state that stayed would show.
    bool reject(const llama_seq_id sequence, const int tokens) {
        ++rejections;
        lengths[sequence] -= tokens;
        return llama_memory_seq_rm(llama_get_memory(context.get()), sequence, lengths[sequence], -1);
    }

    bool remembers() const { return llama_get_memory(context.get()); }

  private:
    // A function of its place, so that a sequence is the same whatever else shares the cache. Vocabularies may end in padding.
    llama_token token_at(const llama_seq_id sequence, const llama_pos position) const {
        const uint32_t place = (rejections * 8 + sequence) * 1024 + position + 1;
        return (place * place * 2654435761u >> 12) % (vocabulary - 2);
    }

    // Logits are computed for the last `outputs` tokens of each feed.
    int process(int32_t (*function)(llama_context *, llama_batch), const std::vector<feed> & feeds, const int outputs) {
        llama_batch batch = llama_batch_init(BATCH, 0, 1);
        for (const auto & [sequence, tokens] : feeds) {
            for (int left = tokens; left > 0; --left) {
                const int i        = batch.n_tokens++;
                batch.pos[i]       = lengths[sequence]++;
                batch.token[i]     = token_at(sequence, batch.pos[i]);
                batch.n_seq_id[i]  = 1;
                batch.seq_id[i][0] = sequence;
                batch.logits[i]    = left <= outputs;
            }
        }
        const int count  = batch.n_tokens;
        const int status = function(context.get(), batch);
        llama_batch_free(batch);
        if (status != 0) {
            throw std::runtime_error("a batch ended with status " + std::to_string(status) + ": " + take_errors());
        }
        return count;
    }

    llama_context_ptr                 context;
    int                               vocabulary;
    int                               rejections = 0;
    std::map<llama_seq_id, llama_pos> lengths;
};

// The first batch is longer than the sliding windows and than a chunk of the delta rule. The second continues from a state.
std::vector<float> prompt(llama_model * model, const llama_context_params & params) {
    conversation c(model, params);
    c.observe({ { 0, 70 } });
    c.observe({ { 0, 13 } });
    return c.logits;
}

// llama.cpp launches the first tokens' kernels one by one, and replays the later ones as a graph.
std::vector<float> tokens(llama_model * model, const llama_context_params & params) {
    conversation c(model, params);
    c.read({ { 0, 29 } });
    for (int step = 0; step < 8; ++step) {
        c.observe({ { 0, 1 } });
    }
    return c.logits;
}

std::vector<float> sequences(llama_model * model, llama_context_params params, const bool unified) {
    params.n_seq_max  = 3;
    params.n_ctx      = 3 * CELLS;
    params.kv_unified = unified;

    conversation c(model, params);
    if (!c.remembers()) {
        return {};
    }
    c.read({ { 0, 9 }, { 1, 9 }, { 2, 12 } });
    for (int step = 0; step < 3; ++step) {
        c.observe({ { 0, 1 }, { 1, 1 }, { 2, 1 } });
    }
    // A sequence that is alone in its batch need not be the cache's first.
    c.observe({ { 2, 1 } });
    c.observe({ { 1, 1 } });
    c.observe({ { 1, 2 }, { 2, 2 } });
    return c.logits;
}

// Speculative decoding: a token with a draft after it, of which none, some or all is rejected.
std::vector<float> draft(llama_model * model, llama_context_params params) {
    params.n_seq_max = 2;
    params.n_ctx     = 2 * CELLS;
    params.n_rs_seq  = MAX_DRAFT;

    conversation c(model, params);
    if (!c.remembers()) {
        return {};
    }
    c.read({ { 0, 9 }, { 1, 9 } });
    for (const int rejected : { 1, MAX_DRAFT, 0, 2 }) {
        c.observe({ { 0, 1 + MAX_DRAFT } });
        if (rejected && !c.reject(0, rejected)) {
            return {}; // llama.cpp keeps no snapshots of this architecture's state
        }
    }
    c.observe({ { 0, 1 + MAX_DRAFT }, { 1, 1 + MAX_DRAFT } });
    if (!c.reject(0, 1) || !c.reject(1, MAX_DRAFT)) {
        return {};
    }
    c.observe({ { 0, 1 }, { 1, 1 } });
    c.observe({ { 0, 1 } });
    return c.logits;
}

// With a unified cache, newer trees hand attention a list of the sequence's own cells, and a filler would count for nothing.
conversation over_all_cells(llama_model * model, llama_context_params params, const int filler_cells) {
    params.n_seq_max  = 2;
    params.n_ctx      = filler_cells + CELLS;
    params.kv_unified = true;

    setenv("LLAMA_KV_ROWS_DISABLE", "1", true);
    conversation c(model, params);
    unsetenv("LLAMA_KV_ROWS_DISABLE");
    return c;
}

// A tree that skips other sequences' cells in some other way must not pass with a cache that only seems long.
void require_that_filler_counts(llama_model * model, llama_context_params params) {
    int64_t widest_mask = 0;

    params.cb_eval_user_data = &widest_mask;
    params.cb_eval           = [](ggml_tensor * node, bool, void * widest) {
        if (node->op == GGML_OP_FLASH_ATTN_EXT && node->src[3] && node->src[0]->ne[1] == 1) {
            *(int64_t *) widest = std::max(*(int64_t *) widest, node->src[3]->ne[0]);
        }
        return false;
    };

    conversation c = over_all_cells(model, params, BATCH);
    c.read({ { 1, BATCH } });
    c.read({ { 0, 1 } });
    if (widest_mask > 0 && widest_mask <= BATCH) {
        throw std::runtime_error("attention does not span the cells of another sequence, so they cannot make the cache long");
    }
}

// Kernels are chosen by the number of cells that attention spans. Another sequence's cells count, but are masked and
// change no logit, so the reference can leave out a filler that would take a CPU minutes. The sequence's own cells are
// strewn among the filler's, so that each part of a split cache has a say.
std::vector<float> long_cache(llama_model * model, const llama_context_params & params, const int filler_cells) {
    constexpr int ROUNDS = 64;

    conversation c = over_all_cells(model, params, filler_cells);
    if (!c.remembers()) {
        return {};
    }
    if (filler_cells > 0) {
        require_that_filler_counts(model, params);
    }
    for (int round = 1, filled = 0; round <= ROUNDS; ++round) {
        while (const int cells = std::min(BATCH, filler_cells * round / ROUNDS - filled)) {
            c.read({ { 1, cells } });
            filled += cells;
        }
        c.read({ { 0, 1 } });

        // Most tokens are looked at in the whole cache, and a few in an eighth of it.
        for (int steps = round == ROUNDS ? 16 : round == ROUNDS / 8 ? 8 : 0; steps > 0; --steps) {
            c.observe({ { 0, 1 } });
        }
    }
    return c.logits;
}

} // namespace

std::vector<float> run_scenario(llama_model * model, const std::string & name, const int threads, const int filler_cells) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx                = CELLS;
    params.n_batch = params.n_ubatch = BATCH;
    params.n_threads = params.n_threads_batch = threads;

    if (name == "prompt") {
        return prompt(model, params);
    }
    if (name == "tokens") {
        return tokens(model, params);
    }
    // An encoder's output serves one sequence.
    if (llama_model_has_encoder(model)) {
        return {};
    }
    if (name == "unified" || name == "separate") {
        return sequences(model, params, name == "unified");
    }
    if (name == "draft") {
        return draft(model, params);
    }
    if (name == "long") {
        return long_cache(model, params, filler_cells);
    }
    throw std::runtime_error("there is no scenario " + name);
}
