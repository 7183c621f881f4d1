#include "logits.h"

#include <algorithm>

// Rows of two blocks show strides that one block hides. Shared experts get half of the feed-forward width.
static constexpr uint32_t WIDTH = 512;

static head_layout wanted_heads;
static uint32_t    upstream_heads;
static uint32_t    resized_heads;

// CMakeLists.txt puts a call to this into upstream's get_gguf_ctx.
static void resize(uint32_t & n_embd, uint32_t & n_head, uint32_t & n_ff) {
    upstream_heads = n_head;
    n_embd = n_ff = WIDTH;
    n_head = resized_heads = wanted_heads.size ? WIDTH / wanted_heads.size : n_head;
}

#define main static upstream_main [[maybe_unused]]
#include "upstream-fixtures.inc"
#undef main

static void group_heads(gguf_context * metadata, const std::string & arch) {
    const std::string key    = arch + ".attention.head_count_kv";
    const int64_t     id     = gguf_find_key(metadata, key.c_str());
    const bool        latent = gguf_find_key(metadata, (arch + ".attention.key_length_mla").c_str()) >= 0;

    // A layer without KV heads is recurrent, and some architectures allow only a single one.
    const auto grouped = [&](const uint32_t count) {
        return count == 0 ? 0 : latent || (count == 1 && upstream_heads > 1) ? 1 : resized_heads / wanted_heads.heads_per_kv;
    };

    if (gguf_get_kv_type(metadata, id) != GGUF_TYPE_ARRAY) {
        gguf_set_val_u32(metadata, key.c_str(), grouped(gguf_get_val_u32(metadata, id)));
        return;
    }
    const auto *          counts = (const uint32_t *) gguf_get_arr_data(metadata, id);
    std::vector<uint32_t> layers(gguf_get_arr_n(metadata, id));
    std::transform(counts, counts + layers.size(), layers.begin(), grouped);
    gguf_set_arr_data(metadata, key.c_str(), GGUF_TYPE_UINT32, layers.data(), layers.size());
}

// A delta net has a value head for each attention head, but upstream gives it a width that does not follow their number.
static void widen_delta_net(gguf_context * metadata, const std::string & arch) {
    const std::string key   = arch + ".ssm.inner_size";
    const uint32_t    width = gguf_get_val_u32(metadata, gguf_find_key(metadata, key.c_str()));
    if (width < WIDTH) {
        gguf_set_val_u32(metadata, key.c_str(), width / upstream_heads * resized_heads);
    }
}

std::vector<fixture> list_fixtures() {
    std::vector<fixture> fixtures;
    for (int number = 0; number < LLM_ARCH_UNKNOWN; ++number) {
        const llm_arch arch = llm_arch(number);
        for (const bool moe : { false, true }) {
            if (arch_supported(arch) && (moe ? moe_implemented(arch) : !moe_mandatory(arch))) {
                const gguf_context_ptr metadata = get_gguf_ctx(arch, moe);
                fixtures.push_back({ arch, moe, gguf_get_val_str(metadata.get(), gguf_find_key(metadata.get(), "general.architecture")) });
            }
        }
    }
    return fixtures;
}

gguf_context_ptr fixture_metadata(const fixture & fixture, const head_layout heads) {
    wanted_heads = heads;

    gguf_context_ptr metadata = get_gguf_ctx(llm_arch(fixture.arch), fixture.moe);
    if (heads.size) {
        group_heads(metadata.get(), fixture.name);
        widen_delta_net(metadata.get(), fixture.name);
    }
    return metadata;
}
