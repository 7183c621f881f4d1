#pragma once

// The product of ternary weights and up to eight tokens, in one launch.
//
// A CUDA block takes every gridDim.x-th tile of 16 rows. Its warps have three roles and pass slots around a ring:
//   - loaders copy a panel of each row into a slot, starting before the previous kernel has ended;
//   - workers first quantize all activations, then each multiplies one block of the panel with mma.sync;
//   - reducers add up the workers' sums, always in the same order, and write dst.
// Rows shorter than a panel would leave workers idle, so the workers then form teams and a slot holds a tile for each.

#include "activations.cuh"
#include "dequantize.cuh"
#include "pipeline.cuh"
#include "product.cuh"

#ifndef TERNARY_X_LOADERS
#define TERNARY_X_LOADERS 2
#endif
#ifndef TERNARY_X_BOUNDS
#define TERNARY_X_BOUNDS 1024, 1
#endif
#ifndef TERNARY_X_PRELOAD
#define TERNARY_X_PRELOAD 128
#endif
#ifndef TERNARY_X_BATCH
#define TERNARY_X_BATCH 3
#endif

constexpr int TERNARY_DECODE_PAIRS       = 8;  // in a tile
constexpr int TERNARY_DECODE_MAX_TOKENS  = 8;
constexpr int TERNARY_DECODE_MAX_WORKERS = 24; // warps
constexpr int TERNARY_DECODE_LOADERS     = TERNARY_X_LOADERS;
constexpr int TERNARY_DECODE_REDUCERS    = TERNARY_DECODE_PAIRS*TERNARY_DECODE_MAX_TOKENS/WARP_SIZE;

// A slot starts with three barriers. A float2 for each worker, token and pair follows, and then the rows.
enum ternary_decode_slot {
    TERNARY_SLOT_LOADED     = 0,
    TERNARY_SLOT_MULTIPLIED = 8,
    TERNARY_SLOT_REDUCED    = 16,
    TERNARY_SLOT_SUMS       = 32,
};

struct ternary_decode_layout {
    int   workers;
    uint3 panel;  // blocks, for fastdiv
    int   teams;
    uint3 tokens; // for fastdiv
    int   rows;   // offset in a slot
    int   pitch;
    int   slot_bytes;
    int   slots;
    int   slots_in_flight;
    int   tiles;
};

// After the ring comes a record for each token of each block: the quants, and then a ternary_decode_scale.
// The padding puts neighbouring tokens in different banks.
static constexpr __host__ __device__ int ternary_record_bytes(const int weights) {
    return weights + 64;
}

struct alignas(16) ternary_decode_scale {
    float scale;
    int   correction;
    float sum_of_squares;
};

#ifdef AMPERE_MMA_AVAILABLE

static __device__ __forceinline__ void ternary_mma(int (&c)[4], const uint32_t * top, const uint32_t * bottom, const uint32_t * b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(b[0]), "r"(b[1]));
}

template <ggml_type type>
static __device__ __forceinline__ void ternary_decode_load(
        const ternary_product & p, const ternary_decode_layout & l, ternary_ring ring, const int thread) {
    using format = ternary_format<type>;

    constexpr int threads = TERNARY_DECODE_LOADERS*WARP_SIZE;
    constexpr int lanes   = threads/(2*TERNARY_DECODE_PAIRS); // for each row

    const int row   = thread/lanes;
    const int side  = row/TERNARY_DECODE_PAIRS;
    const int first = thread % lanes*TERNARY_CHUNK;

    if (!p.constant_weights || p.ids) {
        ggml_cuda_pdl_sync();
    }
    const int64_t channel = p.channel_weights(blockIdx.y);

    ternary_ring landed = ring;
    int          step   = 0;
    for (int tile = blockIdx.x; tile < l.tiles; tile += l.teams*gridDim.x) {
        for (int block = 0; block < p.blocks; block += l.panel.z, ++step, ring.advance()) {
            // Copies in flight delay every other access to L2, that of the activations too, so the ring fills gradually.
            if (step >= l.slots) {
                ring.wait_for_last_round(TERNARY_SLOT_REDUCED);
            } else if (step >= l.slots_in_flight) {
                landed.wait(TERNARY_SLOT_LOADED);
                landed.advance();
            }
            for (int team = 0; team < l.teams; ++team) {
                const ternary_pair<TERNARY_DECODE_PAIRS> pair(p, tile + team*gridDim.x, row % TERNARY_DECODE_PAIRS);
                if (pair.row_of(side) >= pair.matrix.rows) {
                    break;
                }
                const char *   src   = pair.weights(side) + channel + block*format::bytes;
                const int      bytes = ternary_skew(src) + min(int(l.panel.z), p.blocks - block)*format::bytes - first;
                const uint32_t dst   = ring.slot + l.rows + (2*TERNARY_DECODE_PAIRS*team + row)*l.pitch + first;

#ifdef TERNARY_X_BULK
                if (first == 0) {
                    const int size = (bytes + 15) & ~15;
                    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" :: "r"(ring.slot), "r"(size) : "memory");
                    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" :: "r"(dst), "l"(ternary_chunk_of(src)), "r"(size), "r"(ring.slot) : "memory");
                }
                continue;
#endif
                src = ternary_chunk_of(src) + first;
                asm("" : "+l"(src)); // or the compiler repeats the addition for every copy
#pragma unroll
                for (int offset = 0; offset < ternary_row_pitch(TERNARY_DECODE_MAX_WORKERS*format::bytes); offset += lanes*TERNARY_CHUNK) {
                    if (offset < bytes) {
                        cp_async_cg_16<TERNARY_X_PRELOAD>(dst + offset, src + offset);
                    }
                }
            }
            ternary_barrier_arrive_after_copies(ring.slot + TERNARY_SLOT_LOADED);
        }
    }
    cp_async_wait_all();

    // The memory bus would now idle until the next product starts.
    constexpr int line = 128;
    for (int offset = (blockIdx.x*threads + thread)*line; offset < p.next_bytes; offset += gridDim.x*threads*line) {
        ggml_cuda_prefetch_l2(p.next_weights + offset);
    }
}

// The norm's divisor is left to the reducers: quants do not depend on a common factor.
template <ggml_type type, bool norm>
static __device__ __forceinline__ void ternary_decode_quantize(
        const ternary_product & p, const ternary_decode_layout & l, const uint32_t records, const int warp,
        const int (&offsets)[ternary_activations<type>::count]) {
    using activations = ternary_activations<type>;

    constexpr int weights = ternary_format<type>::weights;
    constexpr int batch   = norm ? (TERNARY_X_BATCH + 1)/2 : TERNARY_X_BATCH; // loads in flight, as registers allow

    const float * x     = p.channel_x(blockIdx.y);
    const int     count = p.blocks*p.tokens;

    if (norm) {
        for (int i = threadIdx.x*32; i < p.blocks*weights; i += l.workers*WARP_SIZE*32) {
            ggml_cuda_prefetch_l2(p.norm_weights + i);
        }
    }
    ggml_cuda_pdl_sync();

    for (int first = warp; first < count; first += batch*l.workers) {
        activations values[batch];
        activations factors[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            if (i == 0 || first + i*l.workers < count) {
                const uint2 at = fast_div_modulo(first + i*l.workers, l.tokens);
                values[i].load(x + at.y*p.token_stride, at.x);
                if (norm) {
                    factors[i].load(p.norm_weights, at.x);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            if (i == 0 || first + i*l.workers < count) {
                const uint32_t record = records + (first + i*l.workers)*ternary_record_bytes(weights);

                ternary_decode_scale scale = {};
                if (norm) {
                    scale.sum_of_squares = warp_reduce_sum(values[i].sum_of_squares());
                    values[i].multiply(factors[i]);
                }
                scale.scale = values[i].quantize(record, offsets, scale.correction);
                if (threadIdx.x % WARP_SIZE == 0) {
                    ternary_shared<ternary_decode_scale>(record + weights) = scale;
                }
            }
        }
    }
}

// A lane's accumulators belong to pair lane / 4 and to tokens 2 * (lane % 4) and the next.
template <ggml_type type, bool one_token>
static __device__ __forceinline__ void ternary_decode_multiply(
        const ternary_product & p, const ternary_decode_layout & l, ternary_ring ring, const int warp) {
    using format = ternary_format<type>;

    constexpr int record_bytes = ternary_record_bytes(format::weights);
    constexpr int lane_tokens  = one_token ? 1 : 2;

    const int   group  = threadIdx.x % WARP_SIZE/TERNARY_LANES;
    const int   lane   = ternary_keep(threadIdx.x % TERNARY_LANES);
    const int   tokens = one_token ? 1 : p.tokens;
    const uint2 place  = fast_div_modulo(warp, l.panel); // team, block

    // A lane reads four of its words with one load.
    int offsets[ternary_activations<type>::count];
    ternary_activations<type>::find_offsets(offsets, [](const int i) { return (i & ~0x3C) | (i & 0x0C) << 2 | (i & 0x30) >> 2; });

    if (p.ids) {
        ggml_cuda_pdl_sync();
    }

    // Tiles, panels and matrices all lie a multiple of 16 bytes apart, so a row's skew is the same in each.
    const ternary_pair<TERNARY_DECODE_PAIRS> pair(p, 0, group);

    uint32_t blocks[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const int skew = ternary_skew(pair.weights(side) + p.channel_weights(blockIdx.y));
        blocks[side]   = ternary_keep(l.rows + ((2*place.x + side)*TERNARY_DECODE_PAIRS + group)*l.pitch + skew + place.y*format::bytes);
    }
    const uint32_t quants = ternary_keep(min(group, tokens - 1)*record_bytes + 16*lane);
    const uint32_t scales = one_token ? format::weights : ternary_keep(min(2*lane, tokens - 1)*record_bytes + format::weights);
    const uint32_t sums   = ternary_keep(TERNARY_SLOT_SUMS + ((warp*tokens + 2*lane)*TERNARY_DECODE_PAIRS + group)*sizeof(float2));

    if (p.norm_weights) {
        ternary_decode_quantize<type, true>(p, l, ring.end, warp, offsets);
    } else {
        ternary_decode_quantize<type, false>(p, l, ring.end, warp, offsets);
    }
    ternary_sync_threads(l.workers*WARP_SIZE);
    if (int(place.x) >= l.teams) {
        return;
    }

    GGML_CUDA_ASSUME(p.blocks > 0);
    for (int tile = blockIdx.x; tile < l.tiles; tile += l.teams*gridDim.x) {
        float2 sum[lane_tokens] = {};
#pragma unroll 1
        for (int panel = 0; panel < p.blocks; panel += l.panel.z, ring.advance()) {
            ring.wait(TERNARY_SLOT_LOADED);
            if (panel + int(place.y) < p.blocks) {
                const uint32_t record = ring.end + (panel + place.y)*tokens*record_bytes;

                uint32_t digits[2][format::words];
                float    d[2];
#pragma unroll
                for (int side = 0; side < 2; ++side) {
                    const uint8_t * block = &ternary_shared<uint8_t>(ring.slot + blocks[side]);
                    format::decode_permuted(block, lane, digits[side]);
                    d[side] = ternary_scale<type>(block);
                }

                // An absent second token reads the record after the last, and its sums are dropped.
                const auto scale_of = [&](const int token) { return ternary_shared<ternary_decode_scale>(record + scales + token*record_bytes); };
                const ternary_decode_scale scale[2] = { scale_of(0), scale_of(lane_tokens - 1) };

                int dot[4] = { scale[0].correction, scale[1].correction, scale[0].correction, scale[1].correction };
#pragma unroll
                for (int j = 0; j < format::words; j += 4) {
                    const uint4    vector   = ternary_shared<uint4>(record + quants + 16*j);
                    const uint32_t words[4] = { vector.x, vector.y, vector.z, vector.w };
                    ternary_mma(dot, digits[0] + j + 0, digits[1] + j + 0, words + 0);
                    ternary_mma(dot, digits[0] + j + 2, digits[1] + j + 2, words + 2);
                }
#pragma unroll
                for (int i = 0; i < lane_tokens; ++i) {
                    sum[i].x += d[0]*scale[i].scale*dot[i + 0];
                    sum[i].y += d[1]*scale[i].scale*dot[i + 2];
                }
            }
#pragma unroll
            for (int i = 0; i < lane_tokens; ++i) {
                if (panel + int(l.panel.z) >= p.blocks && 2*lane + i < tokens) {
                    ternary_shared<float2>(ring.slot + sums + i*TERNARY_DECODE_PAIRS*sizeof(float2)) = sum[i];
                }
            }
            ring.arrive(TERNARY_SLOT_MULTIPLIED);
        }
    }
}

// A thread finishes one pair of one token of one team.
template <ggml_type type>
static __device__ __forceinline__ void ternary_decode_reduce(
        const ternary_product & p, const ternary_decode_layout & l, ternary_ring ring, const int thread) {
    constexpr int weights = ternary_format<type>::weights;

    const uint2 place  = fast_div_modulo(thread/TERNARY_DECODE_PAIRS, l.tokens); // team, token
    const bool  active = int(place.x) < l.teams;
    const int   column = blockIdx.y*p.tokens + place.y;

    const uint32_t worker_bytes = p.tokens*TERNARY_DECODE_PAIRS*sizeof(float2);
    const uint32_t sums = TERNARY_SLOT_SUMS + place.x*l.panel.z*worker_bytes + (place.y*TERNARY_DECODE_PAIRS + thread % TERNARY_DECODE_PAIRS)*sizeof(float2);

    ggml_cuda_pdl_sync();
    const int  bias_column = p.ids ? p.channel_expert(blockIdx.y) : column;
    const bool present     = active && bias_column >= 0;

    float factor = 1.0f;
    for (int tile = blockIdx.x; tile < l.tiles; tile += l.teams*gridDim.x) {
        const ternary_pair<TERNARY_DECODE_PAIRS> pair(p, tile + place.x*gridDim.x, thread % TERNARY_DECODE_PAIRS);

        float2 result[1] = {};
        pair.load_biases(result, ternary_columns{ bias_column, present });

        for (int panel = l.panel.z; panel < p.blocks; panel += l.panel.z, ring.advance()) {
            ring.wait(TERNARY_SLOT_MULTIPLIED);
            ring.arrive(TERNARY_SLOT_REDUCED);
        }
        ring.wait(TERNARY_SLOT_MULTIPLIED);

        if (p.norm_weights && tile == int(blockIdx.x)) {
            float squares = 0.0f;
#pragma unroll 8
            for (int block = 0; block < p.blocks; ++block) {
                const uint32_t record = ring.end + (block*p.tokens + place.y)*ternary_record_bytes(weights);
                squares += ternary_shared<ternary_decode_scale>(record + weights).sum_of_squares;
            }
            factor = rsqrtf(squares/(p.blocks*weights) + p.norm_eps);
        }

        float2 sum = { 0.0f, 0.0f };
        if (present) {
#pragma unroll 8
            for (int worker = 0; worker < int(l.panel.z); ++worker) {
                const float2 part = ternary_shared<float2>(ring.slot + sums + worker*worker_bytes);
                sum.x += part.x;
                sum.y += part.y;
            }
        }
        result[0].x += factor*sum.x;
        result[0].y += factor*sum.y;
        pair.store(result, ternary_columns{ column, active });

        ring.arrive(TERNARY_SLOT_REDUCED);
        ring.advance();
    }
}

#endif // AMPERE_MMA_AVAILABLE

template <ggml_type type, bool one_token>
__launch_bounds__(TERNARY_X_BOUNDS)
static __global__ void ternary_decode(const __grid_constant__ ternary_product p, const __grid_constant__ ternary_decode_layout l) {
#ifdef AMPERE_MMA_AVAILABLE
    extern __shared__ uint4 ternary_decode_shared[];

    ggml_cuda_pdl_lc();

    const int          warp = ternary_uniform(threadIdx.x/WARP_SIZE);
    const ternary_ring ring(ternary_uniform(__cvta_generic_to_shared(ternary_decode_shared)), l.slots, l.slot_bytes);

    if (int(threadIdx.x) < l.slots) {
        const uint32_t slot = ring.begin + threadIdx.x*l.slot_bytes;
        ternary_barrier_init(slot + TERNARY_SLOT_LOADED, TERNARY_DECODE_LOADERS*WARP_SIZE);
        ternary_barrier_init(slot + TERNARY_SLOT_MULTIPLIED, l.teams*l.panel.z);
        ternary_barrier_init(slot + TERNARY_SLOT_REDUCED, TERNARY_DECODE_REDUCERS);
    }
    __syncthreads();

    if (warp < l.workers) {
        ternary_decode_multiply<type, one_token>(p, l, ring, warp);
    } else if (warp < l.workers + TERNARY_DECODE_REDUCERS) {
        ternary_decode_reduce<type>(p, l, ring, threadIdx.x - l.workers*WARP_SIZE);
    } else {
        ternary_decode_load<type>(p, l, ring, threadIdx.x - (l.workers + TERNARY_DECODE_REDUCERS)*WARP_SIZE);
    }
#else
    GGML_UNUSED_VARS(p, l);
    NO_DEVICE_CODE;
#endif // AMPERE_MMA_AVAILABLE
}
