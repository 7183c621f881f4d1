#pragma once

// The nodes between a tensor in memory and the input of a product. Each part may be missing:
//
//   x -> RMS_NORM, MUL weights -> MUL by SILU or SIGMOID of a gate -> CONT of permuted heads -> MUL signs -> Hadamard MUL_MAT
//
// The norm is over the row or, before a gate, over each head. The last three parts are the rotation of PrismML's models.

#include "../fusion/norm-pattern.cuh"

namespace ggml_ternary {

class input_pattern {
  public:
    // Claims as many of the parts as lead to `input`, from the last one backwards.
    void match(subgraph & nodes, const ggml_tensor * input, const bool with_transform) {
        shape = x = input;
        if (with_transform) {
            if (has_plain_rows(input) && match_rotation(nodes)) {
                match_signs(nodes);
                match_permutation(nodes);
            }
            if (has_plain_rows(input) && match_gate(nodes)) {
                match_norm(nodes, TRANSFORM_VECTOR);
            } else if (heads_per_group == 1) {
                match_norm(nodes, input->ne[0]);
            }
        }
        nodes.mark_checked_by_launcher(x);
    }

    // A tensor of the input's shape, with the values from which it is computed.
    ggml_tensor source() const {
        if (ggml_are_same_shape(x, shape)) {
            return *x;
        }
        ggml_tensor reshaped = *shape;
        reshaped.data        = x->data;
        return reshaped;
    }

    bool describe(product_desc & p) const {
        input_transform & t = p.transform;

        t.hadamard_size   = hadamard_size;
        t.signs           = signs ? (const float *) signs->data : nullptr;
        t.heads_per_group = heads_per_group;
        t.head_groups     = shape->ne[0] / TRANSFORM_VECTOR / heads_per_group;
        t.normalized      = normalized ? (float *) normalized->data : nullptr;
        if (gate) {
            t.gate              = (const float *) gate->data;
            t.gate_is_silu      = gate_is_silu;
            t.gate_head_vectors = gate->ne[0] / TRANSFORM_VECTOR;
            t.gate_head_stride  = gate->nb[1] / sizeof(float);
            t.gate_token_stride = gate_token_bytes / sizeof(float);
        }
        if (norm) {
            (gate ? t.head_norm_weights : p.norm_weights) = (const float *) norm_weights->data;
            p.norm_eps                                    = ggml_get_op_params_f32(norm, 0);
        }
        const auto is_aligned = [](const ggml_tensor * tensor) { return !tensor || uintptr_t(tensor->data) % sizeof(float4) == 0; };
        return is_aligned(signs) && is_aligned(gate) && is_aligned(norm_weights) && is_aligned(normalized) &&
               !(normalized && overlap(normalized, x)) && !(t.is_present() && p.channels > 1);
    }

  private:
    const ggml_tensor * shape = nullptr; // the product's own operand
    const ggml_tensor * x     = nullptr; // what the parts that are claimed so far start from

    int                 hadamard_size    = 0;
    const ggml_tensor * signs            = nullptr;
    int                 heads_per_group  = 1;
    const ggml_tensor * gate             = nullptr;
    size_t              gate_token_bytes = 0;
    bool                gate_is_silu     = false;
    const ggml_tensor * norm             = nullptr;
    const ggml_tensor * norm_weights     = nullptr;
    const ggml_tensor * normalized       = nullptr; // the norm's result, if others read it too

    static bool has_plain_rows(const ggml_tensor * tensor) {
        return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor) && tensor->ne[0] % TRANSFORM_SPAN == 0;
    }

    // Claims the `op` whose whole result x is, if nothing else needs that and `accept` takes it. It then names the next x.
    template <typename F>
    bool take(subgraph & nodes, const ggml_op op, const understood known, const F accept) {
        return nodes.attempt([&] {
            const ggml_tensor * node = nodes.producer(x, op);
            if (!node || !is_reshape_of(x, node) || !nodes.claim(node, known) || nodes.is_read_outside(node)) {
                return false;
            }
            const ggml_tensor * operand = accept(node);
            x                           = operand ? operand : x;
            return operand != nullptr;
        });
    }

    static const ggml_tensor * if_plain(const ggml_tensor * tensor) {
        return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor) ? tensor : nullptr;
    }

    bool match_rotation(subgraph & nodes) {
        return take(nodes, GGML_OP_MUL_MAT, { 2, params(1) }, [&](const ggml_tensor * node) -> const ggml_tensor * {
            const int64_t size = node->ne[0];
            if (ggml_get_op_params_i32(node, 1) != GGML_HINT_SRC0_IS_HADAMARD || !ggml_are_same_shape(node, node->src[1]) ||
                !if_plain(node->src[1]) || size < TRANSFORM_SPAN || size > MAX_HADAMARD_SIZE || size & (size - 1) ||
                shape->ne[0] % size != 0) {
                return nullptr;
            }
            hadamard_size = size;
            return node->src[1];
        });
    }

    bool match_signs(subgraph & nodes) {
        return take(nodes, GGML_OP_MUL, { 2 }, [&](const ggml_tensor * node) -> const ggml_tensor * {
            if (!is_constant_vector(node->src[1], shape->ne[0]) || node->ne[0] != shape->ne[0] || !if_plain(node->src[0]) ||
                without_views(node->src[0])->op == GGML_OP_RMS_NORM) { // then these are the norm's weights
                return nullptr;
            }
            signs = node->src[1];
            return node->src[0];
        });
    }

    // From heads in the order [member][group] to [group][member].
    bool match_permutation(subgraph & nodes) {
        return take(nodes, GGML_OP_CONT, { 1 }, [&](const ggml_tensor * node) -> const ggml_tensor * {
            const ggml_tensor * heads = node->src[0];
            const size_t        head  = TRANSFORM_VECTOR * sizeof(float);
            if (heads->op != GGML_OP_PERMUTE || !if_plain(heads->src[0]) || heads->ne[0] != TRANSFORM_VECTOR ||
                heads->nb[0] != sizeof(float) || heads->nb[2] != head || heads->nb[1] != heads->ne[2] * head ||
                heads->ne[0] * heads->ne[1] * heads->ne[2] != shape->ne[0]) {
                return nullptr;
            }
            heads_per_group = heads->ne[1];
            return heads->src[0];
        });
    }

    // The gate's values may lie in heads with gaps between them, as when one product gives both Q and the gate.
    bool describe_gate(const ggml_tensor * values) {
        const int64_t row = shape->ne[0];

        const bool is_rows = values->ne[0] == row;
        const int  tokens  = is_rows ? 1 : 2; // their first dimension
        if (values->type != GGML_TYPE_F32 || values->nb[0] != sizeof(float) || values->ne[0] % TRANSFORM_VECTOR != 0 ||
            (!is_rows && values->ne[0] * values->ne[1] != row) || (values->nb[1] | values->nb[2]) % sizeof(float4) != 0) {
            return false;
        }
        for (int dim = tokens + 1; dim < GGML_MAX_DIMS; ++dim) {
            if (values->ne[dim] > 1 && values->nb[dim] != values->nb[dim - 1] * values->ne[dim - 1]) {
                return false;
            }
        }
        gate             = values;
        gate_token_bytes = values->nb[tokens];
        return true;
    }

    bool match_gate(subgraph & nodes) {
        return take(nodes, GGML_OP_MUL, { 2 }, [&](const ggml_tensor * node) -> const ggml_tensor * {
            const ggml_tensor * unary = nodes.producer(node->src[1], GGML_OP_UNARY);
            if (unary != node->src[1] || !ggml_are_same_shape(unary, node) || !if_plain(node->src[0]) ||
                !nodes.claim(unary, { 1, params(0) }) || nodes.is_read_outside(unary)) {
                return nullptr;
            }
            gate_is_silu = ggml_get_unary_op(unary) == GGML_UNARY_OP_SILU;
            if (!gate_is_silu && ggml_get_unary_op(unary) != GGML_UNARY_OP_SIGMOID) {
                return nullptr;
            }
            const bool skips_copy = nodes.attempt([&] {
                const ggml_tensor * copy = nodes.producer(unary->src[0], GGML_OP_CONT);
                return copy == unary->src[0] && nodes.claim(copy, { 1 }) && !nodes.is_read_outside(copy) && describe_gate(copy->src[0]);
            });
            return skips_copy || describe_gate(unary->src[0]) ? node->src[0] : nullptr;
        });
    }

    bool match_norm(subgraph & nodes, const int64_t length) {
        return nodes.attempt([&] {
            const ggml_tensor * product = claim_weighted_norm(nodes, x, length);
            if (!product) {
                return false;
            }
            const ggml_tensor * node = product->src[0];

            // Only the quantizing inside a product takes rows with gaps between them.
            const bool is_shared       = nodes.is_read_outside(product);
            const bool needs_transform = is_shared || x != shape;
            if ((needs_transform && !has_plain_rows(shape)) || (is_shared && gate) ||
                (!if_plain(node->src[0]) && (needs_transform || !ggml_are_same_shape(shape, node)))) {
                return false;
            }
            if (is_shared) {
                normalized = product;
                nodes.mark_output(product);
            }
            norm         = node;
            norm_weights = product->src[1];
            x            = node->src[0];
            return true;
        });
    }
};

} // namespace ggml_ternary
