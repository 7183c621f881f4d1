// Attention for generation, with all between the products of Q, K and V and that of the output:
//
//   the three chains of heads-pattern.cuh -> FLASH_ATTN_EXT -> the Hadamard MUL_MAT that undoes V's, if V has one

#include "../attention/attention.cuh"
#include "../attention/heads-pattern.cuh"
#include "../fusion/fusion.cuh"

namespace ggml_ternary {

using namespace attention;

// The operands of FLASH_ATTN_EXT after Q, K and V.
enum attention_operand { OPERAND_MASK = QKV, OPERAND_SINKS, OPERAND_CELL_LISTS, ATTENTION_OPERANDS };

// Its op parameters without those for ALiBi, a soft cap and sparse masks. The sums are F32 whatever the precision.
constexpr int        ATTENTION_SCALE = 0, ATTENTION_PRECISION = 3;
constexpr understood KNOWN_ATTENTION = { ATTENTION_OPERANDS, params(ATTENTION_SCALE, ATTENTION_PRECISION) };

// Whether `seen` is the chain's result as [head size, tokens of a slice, heads, slices].
static bool is_query(const ggml_tensor * seen, const heads_chain & chain) {
    const size_t head_bytes  = chain.size * sizeof(float);
    const size_t token_bytes = chain.count * head_bytes;
    return seen->data == chain.result->data && seen->ne[0] == chain.size && seen->ne[2] == chain.count &&
           seen->ne[1] * seen->ne[3] == chain.tokens && seen->nb[2] == head_bytes && (seen->ne[1] == 1 || seen->nb[1] == token_bytes) &&
           (seen->ne[3] == 1 || seen->nb[3] == seen->ne[1] * token_bytes);
}

// Which of the rows that the chain writes `seen` has, as [head size, rows, heads, slices].
static std::optional<cache_view> view_of(const ggml_tensor * seen, const heads_chain & chain) {
    const ggml_tensor * cache = chain.result;

    const int64_t row_bytes    = cache->nb[1];
    const int64_t offset       = (const char *) seen->data - (const char *) cache->data;
    const int64_t slice_stride = seen->ne[3] == 1 ? 0 : seen->nb[3];

    const bool has_same_rows = seen->type == cache->type && seen->ne[0] == chain.size && seen->ne[2] == chain.count &&
                               seen->nb[1] == cache->nb[1] && seen->nb[2] == ggml_row_size(cache->type, chain.size) && offset >= 0 &&
                               offset % row_bytes == 0 && slice_stride % row_bytes == 0;
    const bool suits_copies  = ggml_is_contiguous(cache) && uintptr_t(cache->data) % sizeof(uint4) == 0 &&
                               ggml_nbytes(storage_of(cache)) / row_bytes <= INT_MAX / 2;
    if (!has_same_rows || !suits_copies) {
        return std::nullopt;
    }
    return cache_view{ int(offset / row_bytes), int(seen->ne[1]), int(slice_stride / row_bytes) };
}

class fused_attention : public fusion {
    heads_pattern       pattern;
    const heads_chain * chains[QKV] = {}; // in this order
    const ggml_tensor * node        = nullptr;
    const ggml_tensor * result      = nullptr;

    bool describe_heads(attention_desc & a) const {
        const heads_chain &q = *chains[0], &k = *chains[1], &v = *chains[2];

        const auto view = view_of(node->src[1], k);
        if (!is_query(node->src[0], q) || !view || !(view == view_of(node->src[2], v)) || k.size != q.size || v.size != q.size ||
            v.count != k.count || q.count % k.count != 0) {
            return false;
        }
        a.heads[0]     = q.describe();
        a.heads[1]     = k.describe();
        a.heads[2]     = v.describe();
        a.view         = *view;
        a.heads_per_kv = q.count / k.count;
        a.slice_tokens = node->src[0]->ne[1];
        a.slices       = node->src[0]->ne[3];
        return true;
    }

    bool describe_mask(attention_desc & a) const {
        const ggml_tensor * mask  = node->src[OPERAND_MASK];
        const ggml_tensor * lists = node->src[OPERAND_CELL_LISTS];

        a.mask              = (const uint16_t *) mask->data;
        a.mask_token_stride = mask->nb[1] / sizeof(half);
        a.mask_slice_stride = mask->ne[3] == 1 ? 0 : mask->nb[3] / sizeof(half);
        a.cell_lists        = lists ? (const int32_t *) lists->data : nullptr;
        a.cells             = lists ? lists->ne[0] : a.view.rows;
        return mask->type == GGML_TYPE_F16 && ggml_is_contiguous(mask) && mask->ne[2] == 1 &&
               (mask->ne[3] == 1 || mask->ne[3] == a.slices) &&
               (!lists || (lists->type == GGML_TYPE_I32 && ggml_is_contiguous(lists) && lists->ne[1] == a.slices));
    }

  public:
    static bool is_anchor(const ggml_tensor * node) { return heads_pattern::is_anchor(node); }

    bool match(subgraph & nodes, const ggml_tensor * anchor) override {
        node = pattern.match(nodes, anchor) ? nodes.next(pattern.last) : nullptr;
        if (!node || node->op != GGML_OP_FLASH_ATTN_EXT || node->type != GGML_TYPE_F32 || !node->src[OPERAND_MASK] ||
            node->src[OPERAND_SINKS] || !nodes.claim(node, KNOWN_ATTENTION)) {
            return false;
        }
        for (int i = 0; i < QKV; ++i) {
            const auto feeds = [&](const heads_chain & chain) { return storage_of(chain.result) == storage_of(node->src[i]); };
            const auto chain = std::find_if(pattern.chains.begin(), pattern.chains.end(), feeds);
            if (chain == pattern.chains.end() || chain->is_cached() != (i > 0) || std::count(chains, chains + i, &*chain) > 0) {
                return false;
            }
            chains[i] = &*chain;
        }

        const ggml_tensor * next = nodes.next(node);

        const bool unrotates = next && chains[2]->hadamard_order == SPAN && nodes.attempt([&] {
            return hadamard_order_of(next) == SPAN && is_reshape_of(next->src[1], node) && nodes.claim(next, KNOWN_HADAMARD) &&
                   !nodes.is_read_outside(node);
        });
        result               = unrotates ? next : node;
        for (const ggml_tensor * output : { result, chains[1]->result, chains[2]->result }) {
            nodes.mark_output(output);
        }
        return true;
    }

    bool launch(launch_queue & queue) const override {
        attention_desc a;
        a.scale     = ggml_get_op_params_f32(node, ATTENTION_SCALE);
        a.unrotates = result != node;
        a.dst       = (float2 *) result->data;
        return uintptr_t(a.dst) % sizeof(float2) == 0 && describe_heads(a) && describe_mask(a) && launch_attention(queue, a);
    }
};

extern const fusion_kind attention_fusion = kind_of<fused_attention>();

} // namespace ggml_ternary
