// The little that llama.cpp's samplers need of a vocabulary and a context. The real ones take minutes to compile.

#include "vocabulary_stand_in.h"

#include "common.h"
#include "llama-impl.h"
#include "llama-vocab.h"
#include "log.h"

#include <stdexcept>

std::vector<float>       stand_in_logits;
std::vector<llama_token> stand_in_suppressed;

static const std::vector<std::string> pieces = { "a", "b", "c", "d", "e", "f", "g", "\n" };

struct llama_vocab::impl {};

llama_vocab::llama_vocab()  = default;
llama_vocab::~llama_vocab() = default;

uint32_t            llama_vocab::n_tokens() const { return stand_in_logits.size(); }
bool                llama_vocab::is_eog(llama_token token) const { return token == stand_in_end_of_text; }
const std::string & llama_vocab::token_to_piece(llama_token token) const { return pieces[token % pieces.size()]; }

static const llama_vocab vocabulary;

const llama_model * llama_get_model(const llama_context *) { return nullptr; }
const llama_vocab * llama_model_get_vocab(const llama_model *) { return &vocabulary; }
int32_t             llama_vocab_n_tokens(const llama_vocab * vocab) { return vocab->n_tokens(); }
bool                llama_vocab_is_eog(const llama_vocab * vocab, llama_token token) { return vocab->is_eog(token); }

const llama_token * llama_vocab_get_suppress_tokens(const llama_vocab *, int32_t * count) {
    *count = stand_in_suppressed.size();
    return stand_in_suppressed.data();
}

std::string common_token_to_piece(const llama_vocab * vocab, llama_token token, bool) { return vocab->token_to_piece(token); }

void          llama_synchronize(llama_context *) {}
float *       llama_get_logits_ith(llama_context *, int32_t) { return stand_in_logits.data(); }
float *       llama_get_sampled_probs_ith(llama_context *, int32_t) { return nullptr; }
float *       llama_get_sampled_logits_ith(llama_context *, int32_t) { return nullptr; }
llama_token * llama_get_sampled_candidates_ith(llama_context *, int32_t) { return nullptr; }
llama_token   llama_get_sampled_token_ith(llama_context *, int32_t) { return LLAMA_TOKEN_NULL; }

llama_sampler_chain_params llama_sampler_chain_default_params() { return {}; }

int  common_log_get_verbosity_thold() { return -1; }
void llama_log_internal(ggml_log_level, const char *, ...) {}
void ggml_abort(const char *, int, const char * message, ...) { throw std::runtime_error(message); }

time_meas::time_meas(int64_t & total, bool) : t_start_us(0), t_acc(total) {}
time_meas::~time_meas() = default;
common_time_meas::common_time_meas(int64_t & total, bool) : t_start_us(0), t_acc(total) {}
common_time_meas::~common_time_meas() = default;
