#pragma once

// How llama.cpp's graph reads and writes a recurrent cache:
//
//     cache -> FILL of one row -> GET_ROWS -+-> the batch's states ...  new states -> CPY into the cache
//                                           +-> CPY of the cells that only move
//
// The FILL is empty unless a sequence is new, and that last CPY is nearly always empty.
// With snapshots, the convolution's cache is written by a SET_ROWS instead, whose indices count down: ARANGE -> SCALE -> CPY.

#include "../fusion/subgraph.cuh"
#include "layer.cuh"

#include <array>

namespace ggml_ternary::delta_net {

// Whether the tensor has floats in this shape, with these strides in floats. The stride of a dimension of one element means nothing.
static bool has_layout(const ggml_tensor * tensor, const std::array<int64_t, 4> & shape, const std::array<int64_t, 4> & strides) {
    for (int i = 0; i < 4; ++i) {
        if (tensor->ne[i] != shape[i] || (shape[i] > 1 && tensor->nb[i] != strides[i] * sizeof(float))) {
            return false;
        }
    }
    return tensor->type == GGML_TYPE_F32;
}

static bool has_packed_layout(const ggml_tensor * tensor, const std::array<int64_t, 4> & shape) {
    return has_layout(tensor, shape, { 1, shape[0], shape[0] * shape[1], shape[0] * shape[1] * shape[2] });
}

static bool starts_at(const ggml_tensor * view, const int64_t floats) {
    return view->view_offs == floats * sizeof(float);
}

class cache_pattern {
  public:
    // `states` is what the layer takes from the cache, a row for each sequence.
    bool match_load(subgraph & nodes, const ggml_tensor * states, const int64_t sequences) {
        gather = nodes.producer(states, GGML_OP_GET_ROWS);
        if (!nodes.claim(gather, { 2 })) {
            return false;
        }
        const ggml_tensor * rows = gather->src[0];
        const ggml_tensor * ids  = gather->src[1];

        row_size = rows->ne[0];
        moved    = nodes.reader(gather, GGML_OP_CPY);
        clearing = nodes.reader(rows, GGML_OP_FILL, [&](const ggml_tensor * fill) {
            const bool is_row = ggml_nelements(fill) == row_size && fill->view_offs % (row_size * sizeof(float)) == 0;
            return storage_of(fill) == storage() && nodes.precedes(fill, gather) && (is_row || ggml_is_empty(fill));
        });
        claim_if_present(nodes, moved, { 2 });
        claim_if_present(nodes, clearing, { 1 });
        return has_packed_layout(rows, { row_size, rows->ne[1], 1, 1 }) && starts_at(rows, 0) && row_size <= INT_MAX &&
               ggml_is_vector(ids) && ggml_is_contiguous(ids) && without_views(ids)->op == GGML_OP_NONE && ggml_is_contiguous(states) &&
               starts_at(states, 0) && ggml_nelements(states) == row_size * sequences;
    }

    // `copy` writes states in the order [row, sequence, slot].
    bool match_copy(subgraph & nodes, const ggml_tensor * copy, const int64_t sequences) {
        const int64_t slots = copy->ne[2];
        const int64_t step  = slots > 1 ? copy->nb[2] / sizeof(float) : row_size * sequences;
        return has_layout(copy, { row_size, sequences, slots, 1 }, { 1, row_size, step, 0 }) &&
               match_store(nodes, copy, { 2 }, slots, step, sequences);
    }

    // `scatter` writes windows of the shape [history, slot, channel, sequence], the oldest first.
    bool match_scatter(subgraph & nodes, const ggml_tensor * scatter, const int64_t sequences) {
        const int64_t all_slots = scatter->ne[1];
        const int64_t slots     = scatter->src[0]->ne[1];
        const int64_t step      = scatter->nb[1] / sizeof(float);
        return has_layout(scatter, { CONV_HISTORY, all_slots, row_size / CONV_HISTORY, sequences }, { 1, step, CONV_HISTORY, row_size }) &&
               match_countdown(nodes, scatter->src[1], slots) && match_store(nodes, scatter, { 3 }, slots, step, sequences);
    }

    int slots() const { return layout.slots; }

    const ggml_tensor * storage() const { return storage_of(gather->src[0]); }

    // False if cells outside the batch move, which lasts for one batch. The kernels never write the zeros, so the batch must
    // be stored over them.
    bool describe(state_cache & cache, const int sequences) const {
        const bool clears = clearing && !ggml_is_empty(clearing);

        cache             = layout;
        cache.data        = (float *) gather->src[0]->data;
        cache.source_rows = (const int32_t *) gather->src[1]->data;
        cache.zero_row    = clears ? int(clearing->view_offs / (row_size * sizeof(float))) : NO_ROW;
        return (!moved || ggml_is_empty(moved)) &&
               (!clears || (cache.zero_row >= cache.first_row && cache.zero_row < cache.first_row + sequences));
    }

  private:
    const ggml_tensor * gather   = nullptr;
    const ggml_tensor * clearing = nullptr;
    const ggml_tensor * moved    = nullptr;
    int64_t             row_size = 0;
    state_cache         layout   = {};

    // A node that cannot be claimed keeps its own launch.
    static void claim_if_present(subgraph & nodes, const ggml_tensor *& node, const understood known) {
        if (nodes.claim(node, known)) {
            nodes.mark_output(node);
        } else {
            node = nullptr;
        }
    }

    bool match_store(subgraph & nodes, const ggml_tensor * store, const understood known, const int64_t slots, const int64_t step,
                     const int64_t sequences) {
        if (storage_of(store) != storage() || store->view_offs % (row_size * sizeof(float)) != 0 || step % row_size != 0 ||
            step < row_size * sequences || !nodes.claim(store, known)) {
            return false;
        }
        nodes.mark_output(store);
        layout.row_size  = row_size;
        layout.first_row = store->view_offs / (row_size * sizeof(float));
        layout.slot_rows = step / row_size;
        layout.slots     = slots;
        return true;
    }

    // Whether the indices are count - 1, ..., 1, 0.
    static bool match_countdown(subgraph & nodes, const ggml_tensor * indices, const int64_t count) {
        const ggml_tensor * cast   = nodes.producer(indices, GGML_OP_CPY);
        const ggml_tensor * mirror = nodes.producer(cast ? cast->src[0] : nullptr, GGML_OP_SCALE);
        const ggml_tensor * range  = nodes.producer(mirror ? mirror->src[0] : nullptr, GGML_OP_ARANGE);
        if (!nodes.claim(range, { 0, params(1, 2) }) || !nodes.claim(mirror, { 1, params(0, 1) }) || !nodes.claim(cast, { 2 })) {
            return false;
        }
        const int64_t length = range->ne[0];
        return cast->src[0] == mirror && mirror->src[0] == range && cast->type == GGML_TYPE_I32 &&
               ggml_get_op_params_f32(range, 2) == 1.0f && ggml_get_op_params_f32(mirror, 0) == -1.0f &&
               ggml_get_op_params_f32(mirror, 1) == length - 1 && ggml_is_vector(indices) && indices->ne[0] == count &&
               ggml_is_contiguous(indices) && indices->view_offs == (length - count) * sizeof(int32_t);
    }
};

} // namespace ggml_ternary::delta_net
