#pragma once

// The product of ternary weights and many tokens, with Hopper's wgmma.
//
// A CUDA block works through tiles of 128 rows and `width` tokens, one block of weights in each step. Two warpgroups decode
// digits straight into wgmma's registers and scale the integer results, while other warps copy the operands of later steps.
// No CUDA block waits for another: tiles that are split along k go through scratch memory and ternary_sum_splits.

#include "dequantize.cuh"
#include "pipeline.cuh"
#include "prefill-operand.cuh"
#include "product.cuh"
#include "wgmma.cuh"

constexpr int TERNARY_WARPGROUP       = 4*WARP_SIZE;
constexpr int TERNARY_PREFILL_PAIRS   = 64; // in a tile
constexpr int TERNARY_PREFILL_WORKERS = TERNARY_PREFILL_PAIRS*TERNARY_LANES; // threads
constexpr int TERNARY_PREFILL_THREADS = TERNARY_PREFILL_WORKERS + 2*TERNARY_WARPGROUP;

// A tile is a tile of rows and a batch of tokens. Batches vary fastest, so that weights are fetched in one wave only.
struct ternary_prefill_grid {
    uint3 row_tiles;           // for fastdiv
    uint3 batches;             // for fastdiv
    uint3 batches_per_channel; // for fastdiv
    int   whole_tiles;         // each later tile is `splits` jobs
    uint3 splits;              // for fastdiv
    int   jobs;

    const void * operands;
    float2 *     parts;        // of split tiles

    // With experts, the device makes the batches and `batches` is only a bound. Rows then vary fastest.
    const int * batch_experts; // negative after the last batch
    const int * batch_columns; // for each token of each batch
};

// Blocks `begin` to `end` - 1 of one tile.
template <int width> struct ternary_prefill_job {
    int row_tile;
    int batch;
    int begin;
    int end;

    __device__ ternary_prefill_job(const ternary_product & p, const ternary_prefill_grid & grid, int index) : begin(0), end(p.blocks) {
        if (index >= grid.whole_tiles) {
            const uint2 at = fast_div_modulo(index - grid.whole_tiles, grid.splits);
            index = grid.whole_tiles + at.x;
            begin = fastdiv(p.blocks*at.y, grid.splits);
            end   = fastdiv(p.blocks*(at.y + 1), grid.splits);
        }
        const uint2 at = fast_div_modulo(index, p.ids ? grid.row_tiles : grid.batches);
        row_tile = p.ids ? at.y : at.x;
        batch    = p.ids ? at.x : at.y;
    }

    __device__ bool exists(const ternary_product & p, const ternary_prefill_grid & grid) const {
        return !p.ids || grid.batch_experts[batch] >= 0;
    }

    __device__ int64_t weights_offset(const ternary_product & p, const ternary_prefill_grid & grid) const {
        return p.ids ? grid.batch_experts[batch]*p.weight_strides[0] : p.channel_weights(ternary_keep(fastdiv(batch, grid.batches_per_channel)));
    }

    // Those of a worker's accumulators from `first` on.
    __device__ ternary_columns dense_columns(const ternary_product & p, const ternary_prefill_grid & grid, const int first) const {
        const uint2 at    = fast_div_modulo(batch, grid.batches_per_channel);
        const int   token = at.y*width + 2*(threadIdx.x % TERNARY_LANES) + ternary_columns::offset(first);
        return { int(at.x)*p.tokens + token, p.tokens - token };
    }
};

// Like ternary_columns, for a batch whose tokens the routing has picked.
template <int width> struct ternary_routed_columns {
    static constexpr int first = 0;

    int columns[width/4];

    __device__ ternary_routed_columns(const ternary_prefill_grid & grid, const int batch) {
#pragma unroll
        for (int i = 0; i < width/4; i += 2) {
            const int2 two = ((const int2 *) grid.batch_columns)[(batch*width + ternary_columns::offset(i))/2 + threadIdx.x % TERNARY_LANES];
            columns[i + 0] = two.x;
            columns[i + 1] = two.y;
        }
    }

    __device__ int offset(const int i) const { return columns[i]; }

    __device__ bool has(const int i) const { return columns[i] >= 0; }
};

// A stage holds the activations of one step and the weights of the next, so a job takes one stage more than it has steps.
template <ggml_type type, int width> struct alignas(1024) ternary_prefill_stage {
    static constexpr int pitch = ternary_row_pitch(ternary_format<type>::bytes);

    ternary_operand<type, width> operand;
    alignas(128) uint8_t         rows[2][TERNARY_PREFILL_PAIRS][pitch];
    uint64_t                     loaded;
    uint64_t                     consumed;
};

template <ggml_type type, int width> struct ternary_prefill_shared {
    using stage = ternary_prefill_stage<type, width>;

    static constexpr int stages = std::min<int>(8, 200*1024/sizeof(stage));

    stage    ring[stages];
    uint32_t preset_factors[2][8][4]; // one wgmma operand; all its pieces of 8 rows are this one
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Four lanes copy a row. A thread's rows are a multiple of 8 apart, so they have the same skew.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_load_weights(
        const ternary_product & p, const ternary_prefill_grid & grid, ternary_ring ring, const int thread) {
    using format = ternary_format<type>;
    using stage  = ternary_prefill_stage<type, width>;

    constexpr int lanes          = 4;
    constexpr int pairs_per_pass = TERNARY_WARPGROUP/2/lanes;
    constexpr int passes         = TERNARY_PREFILL_PAIRS/pairs_per_pass;

    const int      side  = thread/(TERNARY_WARPGROUP/2);
    const int      first = thread % lanes*TERNARY_CHUNK;
    const uint32_t dst   = offsetof(stage, rows) + (side*TERNARY_PREFILL_PAIRS + thread/lanes % pairs_per_pass)*stage::pitch + first;

    if (!p.constant_weights || p.ids) {
        ggml_cuda_pdl_sync();
    }

    for (int index = blockIdx.x; index < grid.jobs; index += gridDim.x) {
        const ternary_prefill_job<width> job(p, grid, index);
        if (!job.exists(p, grid)) {
            break;
        }
        const ternary_pair<TERNARY_PREFILL_PAIRS> pair(p, job.row_tile, thread/lanes % pairs_per_pass);

        // A pass beyond the last row repeats the first, which is cheaper than a check in every step.
        const int rows_left = pair.matrix.rows - pair.row_of(side);
        uint32_t  pass_offsets[passes];
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
            const int rows     = pass*pairs_per_pass*pair.rows_to_next();
            pass_offsets[pass] = rows < rows_left ? rows*p.row_bytes : 0;
        }
        const int    bytes = rows_left > 0 ? format::bytes - first : -TERNARY_CHUNK;
        const char * block = pair.weights(side) + job.weights_offset(p, grid) + job.begin*format::bytes;

#pragma unroll 1
        for (int step = job.begin; step < job.end; ++step, block += format::bytes, ring.advance()) {
            ring.wait_for_last_round(offsetof(stage, consumed));
#pragma unroll
            for (int offset = 0; offset < stage::pitch; offset += lanes*TERNARY_CHUNK) {
                if (offset < ternary_skew(block) + bytes) {
#pragma unroll
                    for (int pass = 0; pass < passes; ++pass) {
                        const char * src = ternary_chunk_of(block + first) + pass_offsets[pass];
                        cp_async_cg_16<128>(ring.slot + dst + pass*pairs_per_pass*stage::pitch + offset, src + offset);
                    }
                }
            }
            ternary_barrier_arrive_after_copies(ring.slot + offsetof(stage, loaded));
        }
        ring.wait_for_last_round(offsetof(stage, consumed));
        ternary_barrier_arrive_after_copies(ring.slot + offsetof(stage, loaded));
        ring.advance();
    }
    cp_async_wait_all();
}

template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_load_activations(
        const ternary_product & p, const ternary_prefill_grid & grid, ternary_ring ring) {
    using operand = ternary_operand<type, width>;
    using stage   = ternary_prefill_stage<type, width>;

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x; index < grid.jobs; index += gridDim.x) {
        const ternary_prefill_job<width> job(p, grid, index);
        if (!job.exists(p, grid)) {
            break;
        }
        ring.wait_for_last_round(offsetof(stage, consumed));
        ring.arrive(offsetof(stage, loaded));
        ring.advance();

        const operand * src = (const operand *) grid.operands + int64_t(job.batch)*p.blocks + job.begin;
#pragma unroll 1
        for (int step = job.begin; step < job.end; ++step, ++src, ring.advance()) {
            ring.wait_for_last_round(offsetof(stage, consumed));
            if (ternary_elect()) {
                ternary_fence_async(); // or the copy overtakes reads of the stage that are still queued
                ternary_bulk_copy(ring.slot, src, sizeof(operand), ring.slot + offsetof(stage, loaded));
            }
        }
    }
}

// A worker's two rows of one block.
template <ggml_type type> struct ternary_fragments {
    uint32_t digits[2][ternary_format<type>::words];
    half     d[2];
};

// Unlike fmaf under -use_fast_math, this reads denormals.
static __device__ __forceinline__ float ternary_fma_denormal(const uint32_t bits, const float factor, const float addend) {
    float result;
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "r"(bits), "f"(factor), "f"(addend));
    return result;
}

// Starts the products of one step. Addresses count in units of 16 bytes.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_start(
        uint32_t (&dots)[width/2], ternary_fragments<type> & rows, const uint32_t stage, const uint32_t preset_factors) {
    using operand = ternary_operand<type, width>;

    constexpr int chunks = TERNARY_SWIZZLE_BYTES/16;

    ternary_wgmma_hold(rows.digits[0]);
    ternary_wgmma_hold(rows.digits[1]);
    ternary_wgmma_begin();
    ternary_wgmma_set(dots, ternary_wgmma_operand<false>(preset_factors, 8, 0), ternary_wgmma_operand<false>(stage + offsetof(operand, presets)/16, 0, 8));

    const uint64_t quants = ternary_wgmma_operand<true>(stage, 0, 8*chunks);
#pragma unroll
    for (int j = 0; j < ternary_format<type>::words; j += 2) {
        ternary_wgmma_add(dots, rows.digits[0] + j, rows.digits[1] + j, quants + (j/chunks*width*chunks + j % chunks));
    }
    ternary_wgmma_commit();
}

// Waits for the products of one step and adds them to the sums.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_finish(
        float2 (&sums)[width/4], uint32_t (&dots)[width/2], const ternary_fragments<type> & rows, const uint32_t scales) {
    using operand = ternary_operand<type, width>;

    const float d[2] = { rows.d[0], rows.d[1] };

    ternary_wgmma_wait();
    ternary_wgmma_hold(dots);

    const auto dot = [&](const int i, const int side) {
        return ternary_fma_denormal(dots[i/2*4 + 2*side + i % 2], d[side]*operand::weight_unit, d[side]*(-operand::bias/operand::token_unit));
    };
#pragma unroll
    for (int first = 0; first < width/4; first += 4) {
        const float4 vector   = ternary_shared<float4>(scales + first*TERNARY_LANES*sizeof(float));
        const float  scale[4] = { vector.x, vector.y, vector.z, vector.w };
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sums[first + i].x += scale[i]*dot(first + i, 0);
            sums[first + i].y += scale[i]*dot(first + i, 1);
        }
    }
}

// A running wgmma takes about half of the issue slots, so every other instruction in a step costs time.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_multiply(const ternary_product & p, const ternary_prefill_grid & grid, ternary_ring ring) {
    using format    = ternary_format<type>;
    using stage     = ternary_prefill_stage<type, width>;
    using fragments = ternary_fragments<type>;

    // A descriptor holds the low 18 bits of an address.
    const auto in_chunks = [](const uint32_t address) { return address % (1 << 18)/16; };

    const int lane = ternary_keep(threadIdx.x % TERNARY_LANES);

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x; index < grid.jobs; index += gridDim.x) {
        const ternary_prefill_job<width> job(p, grid, index);
        if (!job.exists(p, grid)) {
            break;
        }
        const ternary_pair<TERNARY_PREFILL_PAIRS> pair(p, job.row_tile, threadIdx.x/TERNARY_LANES);

        // Biases are the sums' first values, so that they arrive during the first step.
        float2 sums[width/4] = {};
        if (job.begin == 0) {
            pair.load_biases(sums, job.dense_columns(p, grid, 0));
        }

        // The offset of each row's block in a stage. Its low bits are the skew, which moves with every step.
        const int64_t first_block = job.weights_offset(p, grid) + job.begin*format::bytes;

        uint32_t blocks[2];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int skew = ternary_skew(pair.weights(side) + first_block);
            blocks[side]   = ternary_keep(offsetof(stage, rows) + (side*TERNARY_PREFILL_PAIRS + threadIdx.x/TERNARY_LANES)*stage::pitch + skew);
        }

        const auto decode = [&](fragments & rows) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const uint8_t * block = &ternary_shared<uint8_t>(ring.slot + blocks[side]);
                format::decode_permuted(block, lane, rows.digits[side]);
                rows.d[side] = *(const half *) (block + format::scale_offset);
                blocks[side] = blocks[side]/TERNARY_CHUNK*TERNARY_CHUNK | (blocks[side] + format::bytes) % TERNARY_CHUNK;
            }
        };
        int steps_left = job.end - job.begin;

        const auto step = [&](fragments & rows, fragments & next_rows) {
            uint32_t dots[width/2];

            ring.wait(offsetof(stage, loaded));
            ternary_prefill_start<type, width>(dots, rows, in_chunks(ring.slot), in_chunks(ring.end));
            if (--steps_left > 0) { // the branch also keeps ptxas from moving this below the wait
                decode(next_rows);
            }
            ternary_prefill_finish<type, width>(sums, dots, rows, ring.slot + offsetof(stage, operand.scales) + lane*sizeof(float4));
            ring.arrive(offsetof(stage, consumed));
            ring.advance();
            return steps_left > 0;
        };

        fragments even;
        fragments odd;
        ring.wait(offsetof(stage, loaded));
        decode(even);
        ring.arrive(offsetof(stage, consumed));
        ring.advance();
        while (step(even, odd) && step(odd, even)) {
        }

        if (index >= grid.whole_tiles) {
            float2 * part = grid.parts + (index - grid.whole_tiles)*(width/4)*TERNARY_PREFILL_WORKERS + threadIdx.x;
#pragma unroll
            for (int i = 0; i < width/4; ++i) {
                part[i*TERNARY_PREFILL_WORKERS] = sums[i];
            }
        } else if (p.ids) {
            pair.store(sums, ternary_routed_columns<width>(grid, job.batch));
        } else {
            pair.store(sums, job.dense_columns(p, grid, 0));
        }
    }
}

#endif // __CUDA_ARCH_FEAT_SM90_ALL

template <ggml_type type, int width>
__launch_bounds__(TERNARY_PREFILL_THREADS, 1)
static __global__ void ternary_prefill(const __grid_constant__ ternary_product p, const __grid_constant__ ternary_prefill_grid grid) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    using shared = ternary_prefill_shared<type, width>;
    using stage  = typename shared::stage;

    extern __shared__ __align__(1024) uint8_t ternary_prefill_memory[];

    ggml_cuda_pdl_lc();

    const int          warp = ternary_uniform(threadIdx.x/WARP_SIZE);
    const ternary_ring ring(ternary_uniform(__cvta_generic_to_shared(ternary_prefill_memory)), shared::stages, sizeof(stage));

    if (threadIdx.x < shared::stages) {
        const uint32_t slot = ring.begin + threadIdx.x*sizeof(stage);
        ternary_barrier_init(slot + offsetof(stage, loaded), TERNARY_WARPGROUP + 1);
        ternary_barrier_init(slot + offsetof(stage, consumed), TERNARY_PREFILL_WORKERS/WARP_SIZE);
    }
    if (threadIdx.x < sizeof(shared::preset_factors)/sizeof(uint32_t)) {
        const bool first_word = threadIdx.x < 8*4 && threadIdx.x % 4 == 0;
        ternary_shared<uint32_t>(ring.end + threadIdx.x*sizeof(uint32_t)) = first_word ? ternary_operand<type, width>::preset_factors : 0;
        ternary_fence_async();
    }
    __syncthreads();

    constexpr int first_loader = TERNARY_PREFILL_WORKERS/WARP_SIZE;
    if (warp < first_loader) {
        ternary_take_registers<224>();
        ternary_prefill_multiply<type, width>(p, grid, ring);
    } else if (warp < first_loader + 4) {
        ternary_give_up_registers<40>();
        ternary_prefill_load_weights<type, width>(p, grid, ring, threadIdx.x - TERNARY_PREFILL_WORKERS);
    } else {
        ternary_give_up_registers<24>();
        if (warp == first_loader + 4) {
            ternary_prefill_load_activations<type, width>(p, grid, ring);
        }
    }
#else
    GGML_UNUSED_VARS(p, grid);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH_FEAT_SM90_ALL
}

// Adds up the parts of each split tile in a fixed order. A thread takes two of a worker's accumulators.
template <int width>
__launch_bounds__(TERNARY_PREFILL_WORKERS)
static __global__ void ternary_sum_splits(const __grid_constant__ ternary_product p, const __grid_constant__ ternary_prefill_grid grid) {
    ggml_cuda_pdl_lc();

    const int first_part = blockIdx.x*grid.splits.z;
    const int first      = 2*blockIdx.y;

    const ternary_prefill_job<width>          job(p, grid, grid.whole_tiles + first_part);
    const ternary_pair<TERNARY_PREFILL_PAIRS> pair(p, job.row_tile, threadIdx.x/TERNARY_LANES);

    ggml_cuda_pdl_sync();

    float2 sums[2] = {};
#pragma unroll 4
    for (int part = first_part; part < first_part + int(grid.splits.z); ++part) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const float2 value = grid.parts[(part*(width/4) + first + i)*TERNARY_PREFILL_WORKERS + threadIdx.x];
            sums[i].x += value.x;
            sums[i].y += value.y;
        }
    }
    pair.store(sums, job.dense_columns(p, grid, first));
}
