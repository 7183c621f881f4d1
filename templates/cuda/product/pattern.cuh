#pragma once

// The nodes that one launch of a product takes:
//
//   the input's transform    up to three products of that input    of two of them
//   see input-pattern.cuh -> MUL_MAT [MUL scale] [ADD bias]      -> [GLU, or ReLU squared and MUL]
//                            or MUL_MAT_ID

#include "input-pattern.cuh"

namespace ggml_ternary {

class product_pattern {
  public:
    // `anchor` is a ternary product. Those of the same input that follow it join it.
    bool match(subgraph & nodes, const ggml_tensor * anchor, const bool with_transform = true) {
        const auto shares_input = [&](const ggml_tensor * node) {
            return is_ternary_product(node) && node->src[1] == anchor->src[1] && node->src[2] == anchor->src[2] &&
                   node->src[0]->type == anchor->src[0]->type && node->src[0]->ne[2] == anchor->src[0]->ne[2] &&
                   node->src[0]->ne[3] == anchor->src[0]->ne[3];
        };
        for (const ggml_tensor * node = anchor; count < MAX_MATRICES && match_product(nodes, node);) {
            node = nodes.reader(anchor->src[1], anchor->op, shares_input);
        }
        if (count == 0) {
            return false;
        }
        match_glu(nodes);
        input.match(nodes, anchor->src[1], with_transform && anchor->op == GGML_OP_MUL_MAT);

        for (int i = 0; i < count && !glu; ++i) {
            nodes.mark_output(products[i].result, products[i].bias); // the thread that writes an element has read its addend
        }
        return true;
    }

    bool describe(product_desc & p) const {
        const product_nodes & first  = products[0];
        const ggml_tensor     source = input.source();
        if (!ggml_ternary::describe(p, first.node->src[0], &source, first.node->src[2]) || !input.describe(p)) {
            return false;
        }
        if (glu) {
            const product_nodes & gate = products[1];
            return add_matrix(p, first.node->src[0], first.scale, first.bias, glu) &&
                   add_gate(p, gate.node->src[0], gate.scale, gate.bias, glu);
        }
        return std::all_of(products, products + count, [&](const product_nodes & each) {
            return add_matrix(p, each.node->src[0], each.scale, each.bias, each.result);
        });
    }

    bool has_glu() const { return glu != nullptr; }

  private:
    struct product_nodes {
        const ggml_tensor * node;
        const ggml_tensor * scale; // a constant, as in BitNet
        const ggml_tensor * bias;  // or a residual
        const ggml_tensor * result;
    };

    input_pattern       input;
    product_nodes       products[MAX_MATRICES];
    int                 count = 0;
    const ggml_tensor * glu   = nullptr; // of products[0], the up one, and products[1], the gate

    bool match_product(subgraph & nodes, const ggml_tensor * node) {
        // These two parameters ask for a precision. Like MMVQ and MMQ, the kernels have only one.
        if (!node || !nodes.claim(node, { 3, params(0, 3) })) {
            return false;
        }
        product_nodes & found = products[count++] = { node, nullptr, nullptr, node };
        if (node->op != GGML_OP_MUL_MAT) {
            return true;
        }

        // Takes the `op` of the result so far, if nothing else reads that, and returns the op's other operand.
        const auto extend = [&](const ggml_op op, const auto accept) -> const ggml_tensor * {
            const ggml_tensor * next    = nodes.has_one_reader(found.result) ? nodes.reader(found.result, op) : nullptr;
            const ggml_tensor * operand = next ? other_operand(next, found.result) : nullptr;
            if (!operand || !ggml_are_same_shape(next, found.result) || !accept(next, operand) || !nodes.claim(next, { 2 })) {
                return nullptr;
            }
            found.result = next;
            return operand;
        };
        found.scale = extend(GGML_OP_MUL, [](const ggml_tensor *, const ggml_tensor * scale) {
            return is_constant(scale) && ggml_is_scalar(scale) && scale->type == GGML_TYPE_F32;
        });
        // An addend that is computed after the launch's first node may depend on its results.
        found.bias =
            extend(GGML_OP_ADD, [&](const ggml_tensor *, const ggml_tensor * bias) { return nodes.precedes(bias, products[0].node); });
        return true;
    }

    // Each of these returns the node that combines the gate with the up product, or null.

    static const ggml_tensor * claim_glu(subgraph & nodes, const ggml_tensor * gate, const ggml_tensor * up) {
        const ggml_tensor * node = nodes.reader(gate, GGML_OP_GLU);

        // The parameters are the variant, alpha and the limit. One that swaps the operands is not understood.
        return node && node->src[0] == gate && node->src[1] == up && is_fusable_glu(node) && nodes.claim(node, { 2, params(0, 2, 3) })
                   ? node
                   : nullptr;
    }

    static const ggml_tensor * claim_relu_squared(subgraph & nodes, const ggml_tensor * gate, const ggml_tensor * up) {
        const ggml_tensor * relu   = nodes.reader(gate, GGML_OP_UNARY);
        const ggml_tensor * square = nodes.reader(relu, GGML_OP_SQR);
        const ggml_tensor * node   = nodes.reader(square, GGML_OP_MUL);

        const bool matches = node && ggml_get_unary_op(relu) == GGML_UNARY_OP_RELU && relu->src[0] == gate && square->src[0] == relu &&
                             other_operand(node, square) == up && ggml_are_same_shape(square, up) && nodes.has_one_reader(relu) &&
                             nodes.has_one_reader(square) && nodes.claim(relu, { 1, params(0) }) && nodes.claim(square, { 1 }) &&
                             nodes.claim(node, { 2 });
        return matches ? node : nullptr;
    }

    void match_glu(subgraph & nodes) {
        if (count != 2 || !nodes.has_one_reader(products[0].result) || !nodes.has_one_reader(products[1].result)) {
            return;
        }
        for (const int gate : { 0, 1 }) {
            for (const auto claim : { claim_glu, claim_relu_squared }) {
                if (nodes.attempt([&] { return (glu = claim(nodes, products[gate].result, products[1 - gate].result)) != nullptr; })) {
                    nodes.mark_output(glu);
                    std::swap(products[gate], products[1]);
                    return;
                }
            }
        }
    }
};

} // namespace ggml_ternary
