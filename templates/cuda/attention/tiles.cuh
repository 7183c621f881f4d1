#pragma once

// How a warp gets a tile of 16 cells: first their masks and rows, and then K and V of those that some query sees.

#include "../ptx/copy-or-zero.cuh"
#include "../ptx/warp.cuh"
#include "dequantize.cuh"
#include "layout.cuh"

namespace ggml_ternary::attention {

constexpr int      NO_ROW      = -1;
constexpr uint16_t HIDDEN_MASK = 0xFC00; // -inf

// A tile as it is loaded. Lane i has the masks that go with its scores, those of cells i / 4 and i / 4 + 8 for queries 2 * (i % 4)
// and the next. It also has the row of cell i % 16, within the view.
struct tile_entries {
    uint16_t masks[2][2];
    int      listed_row;
};

struct tile {
    half2 masks[2];
    int   row;      // of cell lane % 16 in the cache; NO_ROW if no query sees it
    bool  is_empty; // the same in all lanes
};

class mask_reader {
    const attention_desc & a;

    const int lane = threadIdx.x % WARP_SIZE;

    const uint16_t * masks[2];
    const int32_t *  list;
    int              first_row;

  public:
    __device__ __forceinline__ mask_reader(const attention_desc & a, const int slice, const int first_query, const int queries)
        : a(a), list(a.cell_lists ? a.cell_lists + int64_t(slice) * a.cells + lane % TILE_CELLS : nullptr),
          first_row(a.view.first_row + slice * a.view.slice_stride) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int token = (first_query + min(2 * (lane % 4) + i, queries - 1)) / a.heads_per_kv;

            masks[i] = a.mask + slice * a.mask_slice_stride + token * a.mask_token_stride + lane / 4;
        }
    }

    // Only starts the loads. A guess is made before the PDL wait, so it bypasses L1, and may be anything.
    template <bool is_guess>
    __device__ __forceinline__ tile_entries load(const int first_cell) const {
        const auto read = [](const auto * entry) { return is_guess ? __ldcg(entry) : *entry; };

        tile_entries entries = { { { HIDDEN_MASK, HIDDEN_MASK }, { HIDDEN_MASK, HIDDEN_MASK } }, first_cell + lane % TILE_CELLS };
        if (first_cell < a.cells) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                entries.masks[i / 2][i % 2] = read(masks[i % 2] + first_cell + i / 2 * (TILE_CELLS / 2));
            }
            if (list) {
                entries.listed_row = read(list + first_cell);
            }
        }
        return entries;
    }

    __device__ __forceinline__ tile resolve(const tile_entries & entries) const {
        tile     found;
        uint32_t seen[2]; // four bits for each cell
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            found.masks[i] = __halves2half2(__ushort_as_half(entries.masks[i][0]), __ushort_as_half(entries.masks[i][1]));
            seen[i]        = __ballot_sync(FULL_WARP, entries.masks[i][0] != HIDDEN_MASK || entries.masks[i][1] != HIDDEN_MASK);
        }
        const bool is_seen = (lane % TILE_CELLS < 8 ? seen[0] : seen[1]) >> lane % 8 * 4 & 0xF;

        found.row      = is_seen && uint32_t(entries.listed_row) < uint32_t(a.view.rows) ? first_row + entries.listed_row : NO_ROW;
        found.is_empty = (seen[0] | seen[1]) == 0;
        return found;
    }
};

// Moves one head of K (side 0) or V (side 1) from the cache to the warp's stage.
template <int size, bool quantized>
class cache_reader {
    using shape = cta_shape<size>;

    static constexpr int line_bytes = 128;                         // of the GPU's caches
    static constexpr int row_lanes  = line_bytes / CP_ASYNC_BYTES; // that copy a row together, a line at a time

    const attention_desc & a;
    const launch_layout &  l;
    char * const           stage;

    const int      lane          = threadIdx.x % WARP_SIZE;
    const int      lane_offset   = lane % row_lanes * CP_ASYNC_BYTES;
    const uint32_t stage_address = keep_in_register(uint32_t(__cvta_generic_to_shared(stage)));

    const char * in_first_row[2]; // the head, plus lane_offset

    __device__ __forceinline__ const char * source(const int side, const int row) const {
        return in_first_row[side] + uint64_t(uint32_t(max(row, 0))) * uint32_t(a.kv(side).dst_row_bytes);
    }

    __device__ __forceinline__ copy_layout layout(const int side) const {
        return quantized ? l.copies[side] : copy_layout{ side * shape::tile_bytes, shape::pitch };
    }

  public:
    __device__ __forceinline__ cache_reader(const attention_desc & a, const launch_layout & l, char * stage, const int kv_head)
        : a(a), l(l), stage(stage) {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            in_first_row[side] = keep_in_register(a.kv(side).dst_of(0, kv_head) + lane_offset);
        }
    }

    __device__ __forceinline__ void prefetch(const tile & cells) const {
        const int    side = lane / TILE_CELLS;
        const char * head = (side == 0 ? source(0, cells.row) : source(1, cells.row)) - lane_offset;
#pragma unroll 1
        for (int offset = 0; cells.row != NO_ROW && offset < a.kv(side).dst_head_bytes; offset += line_bytes) {
            prefetch_l2(head + offset);
        }
    }

    // Commits one group of copies. A hidden cell becomes zeros, because the cache may hold a NaN there, which no weight cancels.
    // A quantized head need not start on a chunk, so its copy starts at the chunk before.
    __device__ __forceinline__ void copy(const int side, const tile & cells) const {
        const copy_layout to = layout(side);
        if (!cells.is_empty) {
#pragma unroll
            for (int first = 0; first < TILE_CELLS; first += WARP_SIZE / row_lanes) {
                const int    cell = first + lane / row_lanes;
                const int    row  = __shfl_sync(FULL_WARP, cells.row, cell);
                const char * head = source(side, row);
                const char * from = quantized ? align_down(head) : head;
                const int    end  = (quantized ? misalignment(head) : 0) + a.kv(side).dst_head_bytes;
#pragma unroll
                for (int line = 0; line < size * int(sizeof(half)); line += line_bytes) {
                    if (!quantized || line + lane_offset < to.pitch) {
                        cp_async_or_zero(stage_address + to.offset + cell * to.pitch + lane_offset + line, from + line,
                                         row != NO_ROW && line + lane_offset < end);
                    }
                }
            }
        }
        cp_async_commit();
    }

    // Once the whole warp's copies have arrived: returns the tile in F16, with rows of shape::pitch.
    __device__ __forceinline__ char * unpack(const int side, const tile & cells) const {
        const copy_layout from = layout(side);
        if (!quantized || !a.kv(side).is_quantized()) {
            return stage + from.offset;
        }
        const int    cell   = lane % TILE_CELLS;
        const char * blocks = stage + from.offset + cell * from.pitch + misalignment(source(side, cells.row));
#pragma unroll 1
        for (int span = lane / TILE_CELLS; span < size / SPAN; span += WARP_SIZE / TILE_CELLS) {
            uint4 * dst = (uint4 *) (stage + cell * shape::pitch + span * SPAN * sizeof(half));
            if (a.kv(side).dst_type == GGML_TYPE_Q8_0) {
                dequantize_span((const block_q8_0 *) blocks + 2 * span, dst);
            } else {
                dequantize_span((const block_q4_0 *) blocks + 2 * span, dst);
            }
        }
        __syncwarp();
        return stage;
    }
};

} // namespace ggml_ternary::attention
