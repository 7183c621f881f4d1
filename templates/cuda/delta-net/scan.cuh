#pragma once

// Carries the state through a sequence's chunks: see chunk.cuh.
//
//     grid: x = value head * 2 + half, y = sequence
//
//     +------------- HEAD_SIZE columns -------------+
//     | warp 0: 16 rows of the state, 8 accumulators |     Every product is taken transposed, with the state's rows as its rows.
//     | warp 1                                       |     Then each result is the left operand of the next product,
//     | warp 2                                       |     and a warp needs nothing from the others.
//     | warp 3                                       |
//     +----------------------------------------------+
//
//     shared memory: [chunk_keys, chunk_gates, value_tile] for each of three stages, [an mbarrier for each stage]

#include "../ptx/copy.cuh"
#include "../ptx/mbarrier.cuh"
#include "chunk.cuh"

namespace ggml_ternary::delta_net {

constexpr int SCAN_THREADS = CTA_ROWS / FRAGMENT_SIZE * WARP_SIZE;
constexpr int SCAN_STAGES  = 3;

struct scan_stage {
    chunk_keys  keys;
    chunk_gates gates;
    value_tile  values;
};

struct scan_memory {
    scan_stage stages[SCAN_STAGES];
    uint64_t   is_full[SCAN_STAGES];
};

static_assert(sizeof(scan_memory) <= 99 * 1024, "the shared memory of the smaller GPUs");
static_assert(sizeof(scan_stage) == sizeof(chunk_keys) + sizeof(chunk_gates) + sizeof(value_tile), "TMA counts the bytes of a stage");

#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
constexpr int SCAN_PRODUCERS = 1; // threads
#else
constexpr int SCAN_PRODUCERS = SCAN_THREADS;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER

template <typename T>
static __device__ __forceinline__ void copy_to_stage(T & to, const T * from, [[maybe_unused]] const uint32_t barrier) {
    const uint32_t address = __cvta_generic_to_shared(&to);
    if constexpr (SCAN_PRODUCERS == 1) {
        tma_copy(address, from, sizeof(T), barrier);
    } else {
#pragma unroll
        for (uint32_t first = 0; first < sizeof(T); first += SCAN_THREADS * CP_ASYNC_BYTES) {
            if (const uint32_t offset = first + threadIdx.x % SCAN_THREADS * CP_ASYNC_BYTES; offset < sizeof(T)) {
                cp_async_cg_16<0>(address + offset, (const char *) from + offset);
            }
        }
    }
}

static __device__ __forceinline__ void load_chunk(const layer_desc & layer, const chunk_buffers & buffers, const int chunk,
                                                  scan_memory & memory, const int index) {
    if (threadIdx.x >= SCAN_PRODUCERS || chunk >= buffers.chunks) {
        return;
    }
    const int64_t  place   = int64_t(blockIdx.y) * buffers.chunks + chunk;
    const int      head    = blockIdx.x / CTAS_PER_HEAD;
    const uint32_t barrier = __cvta_generic_to_shared(&memory.is_full[index]);
    scan_stage &   stage   = memory.stages[index];

    copy_to_stage(stage.keys, &buffers.keys[place * layer.key_heads + head % layer.key_heads], barrier);
    copy_to_stage(stage.gates, &buffers.gates[place * layer.value_heads + head], barrier);
    copy_to_stage(stage.values, &buffers.values[place * gridDim.x + blockIdx.x], barrier);
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    mbarrier_arrive_expect_tx(barrier, sizeof(scan_stage));
#else
    mbarrier_arrive_after_cp_async(barrier);
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
}

// sums += operands * M^T, where M is the lower triangle that starts at this block of columns.
static __device__ __forceinline__ void add_triangular_product(accumulator (&sums)[CHUNK_FRAGMENTS],
                                                              const fragment (&operands)[CHUNK_FRAGMENTS], const chunk_gates & gates,
                                                              const int first) {
#pragma unroll
    for (int s = 0; s < CHUNK_FRAGMENTS; ++s) {
#pragma unroll
        for (int t = s; t < CHUNK_FRAGMENTS; ++t) {
            sums[t].add_product(operands[s], gates.solve_and_attend.right_transposed(t, first + s));
        }
    }
}

// Moves the warp's rows of the state over one chunk. `out` has those rows, and a column for each token.
static __device__ __forceinline__ void advance_chunk(accumulator (&state)[HEAD_FRAGMENTS], const scan_stage & stage,
                                                     accumulator (&out)[CHUNK_FRAGMENTS]) {
    accumulator recalled[CHUNK_FRAGMENTS]; // what the state holds for each key
#pragma unroll
    for (int depth = 0; depth < HEAD_FRAGMENTS; ++depth) {
        const fragment rows = state[depth].rounded();
#pragma unroll
        for (int t = 0; t < CHUNK_FRAGMENTS; ++t) {
            recalled[t].add_product(rows, stage.keys.k.right_transposed(t, depth));
            out[t].add_product(rows, stage.keys.q.right_transposed(t, depth));
        }
    }

    fragment operands[CHUNK_FRAGMENTS];
#pragma unroll
    for (int t = 0; t < CHUNK_FRAGMENTS; ++t) {
        const fragment values = stage.values.left_transposed(t, threadIdx.x / WARP_SIZE);
        recalled[t].scale_columns(stage.gates.from_start + t * FRAGMENT_SIZE);
        out[t].scale_columns(stage.gates.from_start + t * FRAGMENT_SIZE);

        accumulator missing;
#pragma unroll
        for (int pair = 0; pair < accumulator::PAIRS; ++pair) {
            const float2 value = __half22float2((const half2 &) values.words[pair]);
            missing.set(pair, { value.x - recalled[t].get(pair).x, value.y - recalled[t].get(pair).y });
        }
        operands[t] = missing.rounded();
    }
    accumulator deltas[CHUNK_FRAGMENTS];
    add_triangular_product(deltas, operands, stage.gates, 0);

    fragment remaining[CHUNK_FRAGMENTS]; // of each delta, at the chunk's end
#pragma unroll
    for (int t = 0; t < CHUNK_FRAGMENTS; ++t) {
        operands[t] = deltas[t].rounded();
        deltas[t].scale_columns(stage.gates.to_end + t * FRAGMENT_SIZE);
        remaining[t] = deltas[t].rounded();
    }
    add_triangular_product(out, operands, stage.gates, CHUNK_FRAGMENTS);

    // Tensor cores round their sums towards zero. That would act as a decay if the state itself passed through them.
    const float decay = stage.gates.from_start[CHUNK_TOKENS - 1];
#pragma unroll
    for (int j = 0; j < HEAD_FRAGMENTS; ++j) {
        accumulator change;
#pragma unroll
        for (int t = 0; t < CHUNK_FRAGMENTS; ++t) {
            change.add_product(remaining[t], stage.keys.k_remainder.right(t, j));
            change.add_product(remaining[t], stage.keys.k.right(t, j));
        }
#pragma unroll
        for (int pair = 0; pair < accumulator::PAIRS; ++pair) {
            const float2 before = state[j].get(pair);
            state[j].set(pair, { fmaf(decay, before.x, change.get(pair).x), fmaf(decay, before.y, change.get(pair).y) });
        }
    }
}

// Writes the warp's results for the chunk's first `tokens`. Tokens lie `stride` floats apart.
static __device__ __forceinline__ void store_outputs(const accumulator (&out)[CHUNK_FRAGMENTS], float * to, const int stride,
                                                     const int tokens) {
#pragma unroll
    for (int t = 0; t < CHUNK_FRAGMENTS; ++t) {
#pragma unroll
        for (int pair = 0; pair < accumulator::PAIRS; ++pair) {
            const int token = t * FRAGMENT_SIZE + accumulator::column(pair);
            if (token < tokens) {
                to[token * stride + accumulator::row(pair)] = out[t].get(pair).x;
            }
            if (token + 1 < tokens) {
                to[(token + 1) * stride + accumulator::row(pair)] = out[t].get(pair).y;
            }
        }
    }
}

// Calls visit with an accumulator, one of its pairs, and where that lies among the warp's rows of the state.
template <typename F>
static __device__ __forceinline__ void for_each_pair(accumulator (&state)[HEAD_FRAGMENTS], const F visit) {
#pragma unroll
    for (int j = 0; j < HEAD_FRAGMENTS; ++j) {
#pragma unroll
        for (int pair = 0; pair < accumulator::PAIRS; ++pair) {
            visit(state[j], pair, accumulator::row(pair) * HEAD_SIZE + j * FRAGMENT_SIZE + accumulator::column(pair));
        }
    }
}

__launch_bounds__(SCAN_THREADS, 2)
static __global__ void ternary_delta_scan(const pdl_trigger trigger, const TERNARY_GRID_CONSTANT layer_desc layer,
                                          const chunk_buffers buffers) {
#ifdef AMPERE_MMA_AVAILABLE
    extern __shared__ __align__(128) char scan_bytes[];
    scan_memory &                         memory = *(scan_memory *) scan_bytes;

    const int sequence  = blockIdx.y;
    const int head      = blockIdx.x / CTAS_PER_HEAD;
    const int first_row = blockIdx.x % CTAS_PER_HEAD * CTA_ROWS + threadIdx.x / WARP_SIZE * FRAGMENT_SIZE;
    const int offset    = head * STATE_SIZE + first_row * HEAD_SIZE;

    trigger();
    if (threadIdx.x < SCAN_STAGES) {
        mbarrier_init(__cvta_generic_to_shared(&memory.is_full[threadIdx.x]), SCAN_PRODUCERS);
#if __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
        fence_proxy_async();
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_HOPPER
    }
    const float * source = layer.initial_state(sequence) + offset;

#pragma unroll
    for (int first = 0; first < FRAGMENT_SIZE * HEAD_SIZE; first += WARP_SIZE * LINE_FLOATS) {
        prefetch_l2(source + first + threadIdx.x % WARP_SIZE * LINE_FLOATS);
    }
    __syncthreads();
    ggml_cuda_pdl_sync();

#pragma unroll 1
    for (int chunk = 0; chunk < SCAN_STAGES; ++chunk) {
        load_chunk(layer, buffers, chunk, memory, chunk);
    }
    accumulator state[HEAD_FRAGMENTS];
    for_each_pair(state,
                  [&](accumulator & block, const int pair, const int at) { block.set(pair, __ldcs((const float2 *) (source + at))); });

#pragma unroll 1
    for (int chunk = 0; chunk < buffers.chunks; ++chunk) {
        const int index = chunk % SCAN_STAGES;
        mbarrier_wait(__cvta_generic_to_shared(&memory.is_full[index]), chunk / SCAN_STAGES % 2);

        accumulator out[CHUNK_FRAGMENTS];
        advance_chunk(state, memory.stages[index], out);
        store_outputs(out, layer.output(sequence, chunk * CHUNK_TOKENS, head) + first_row, layer.value_heads * HEAD_SIZE,
                      buffers.tokens - chunk * CHUNK_TOKENS);
        __syncthreads();
        load_chunk(layer, buffers, chunk + SCAN_STAGES, memory, index);
    }

    float * target = layer.delta_cache.target(sequence, layer.slot_after(buffers.tokens - 1)) + offset;
    for_each_pair(state, [&](accumulator & block, const int pair, const int at) { __stcs((float2 *) (target + at), block.get(pair)); });
#else
    GGML_UNUSED_VARS(trigger, layer, buffers);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}

} // namespace ggml_ternary::delta_net
