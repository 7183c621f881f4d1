#pragma once

// The workers of the prefill kernel: they decode, multiply, scale and store.

#include "prefill-layout.cuh"
#include "wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A worker's two rows of one block.
template <ggml_type type>
struct ternary_fragments {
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
static __device__ __forceinline__ void ternary_prefill_start(uint32_t (&dots)[width / 2], ternary_fragments<type> & rows,
                                                             const uint32_t stage, const uint32_t preset_factors) {
    using operand = ternary_operand<type, width>;

    constexpr int chunks = TERNARY_SWIZZLE_BYTES / 16;

    ternary_wgmma_hold(rows.digits[0]);
    ternary_wgmma_hold(rows.digits[1]);
    ternary_wgmma_begin();
    ternary_wgmma_set(dots, ternary_wgmma_operand<false>(preset_factors, 8, 16),
                      ternary_wgmma_operand<false>(stage + offsetof(operand, presets) / 16, 0, 8));

    const uint64_t quants = ternary_wgmma_operand<true>(stage, 0, 8 * chunks);
#pragma unroll
    for (int j = 0; j < ternary_format<type>::words; j += 2) {
        ternary_wgmma_add(dots, rows.digits[0] + j, rows.digits[1] + j, quants + (j / chunks * width * chunks + j % chunks));
    }
    ternary_wgmma_commit();
}

// Waits for the products of one step and adds them to the sums.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_finish(float2 (&sums)[width / 4], uint32_t (&dots)[width / 2],
                                                              const ternary_fragments<type> & rows, const uint32_t scales) {
    using operand = ternary_operand<type, width>;

    const float d[2] = { rows.d[0], rows.d[1] };

    ternary_wgmma_wait();
    ternary_wgmma_hold(dots);

    const auto dot = [&](const int i, const int side) {
        return ternary_fma_denormal(dots[i / 2 * 4 + 2 * side + i % 2], d[side] * operand::weight_unit,
                                    d[side] * (-operand::bias / operand::token_unit));
    };
#pragma unroll
    for (int first = 0; first < width / 4; first += 4) {
        const float4 vector   = ternary_shared<float4>(scales + first * TERNARY_LANES * sizeof(float));
        const float  scale[4] = { vector.x, vector.y, vector.z, vector.w };
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sums[first + i].x += scale[i] * dot(first + i, 0);
            sums[first + i].y += scale[i] * dot(first + i, 1);
        }
    }
}

// A running wgmma takes about half of the issue slots, so every other instruction in a step costs time.
template <ggml_type type, int width>
static __device__ __forceinline__ void ternary_prefill_multiply(const ternary_product & p, const ternary_prefill_grid & grid,
                                                                ternary_ring ring) {
    using format    = ternary_format<type>;
    using stage     = ternary_prefill_stage<type, width>;
    using fragments = ternary_fragments<type>;

    // A descriptor holds the low 18 bits of an address.
    const auto in_chunks = [](const uint32_t address) { return address % (1 << 18) / 16; };

    const int lane = ternary_keep(threadIdx.x % TERNARY_LANES);

    ggml_cuda_pdl_sync();

    for (int index = blockIdx.x; index < grid.jobs; index += gridDim.x) {
        const ternary_prefill_job<width> job(p, grid, index);
        if (!job.exists(p, grid)) {
            break;
        }
        const ternary_pair pair = job.pair(p, threadIdx.x / TERNARY_LANES);

        // Biases are the sums' first values, so that they arrive during the first step.
        float2 sums[width / 4] = {};
        if (job.begin == 0) {
            pair.load_biases(sums, job.dense_columns(p, grid, 0));
        }

        const int64_t first_block = job.weights_offset(p, grid) + job.begin * format::bytes;

        // The offset of each row's block in a stage. Its low bits are the skew, which moves with every step.
        uint32_t blocks[2];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int skew = ternary_skew(pair.weights(side) + first_block);
            const int row  = side * TERNARY_PREFILL_PAIRS + threadIdx.x / TERNARY_LANES;
            blocks[side]   = ternary_keep(offsetof(stage, rows) + row * stage::pitch + skew);
        }

        const auto decode = [&](fragments & rows) {
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const uint8_t * block = &ternary_shared<uint8_t>(ring.slot + blocks[side]);
                format::decode_permuted(block, lane, rows.digits[side]);
                rows.d[side] = *(const half *) (block + format::scale_offset);
                blocks[side] = blocks[side] / TERNARY_CHUNK * TERNARY_CHUNK | (blocks[side] + format::bytes) % TERNARY_CHUNK;
            }
        };
        int steps_left = job.end - job.begin;

        const auto step = [&](fragments & rows, fragments & next_rows) {
            uint32_t dots[width / 2];

            ring.wait(offsetof(stage, loaded));
            ternary_prefill_start<type, width>(dots, rows, in_chunks(ring.slot), in_chunks(ring.end));
            if (--steps_left > 0) { // the branch also keeps ptxas from moving this below the wait
                decode(next_rows);
            }
            ternary_prefill_finish<type, width>(sums, dots, rows, ring.slot + offsetof(stage, operand.scales) + lane * sizeof(float4));
            ring.arrive_once_for_warp(offsetof(stage, consumed));
            ring.advance();
            return steps_left > 0;
        };

        fragments even;
        fragments odd;
        ring.wait(offsetof(stage, loaded));
        decode(even);
        ring.arrive_once_for_warp(offsetof(stage, consumed));
        ring.advance();
        while (step(even, odd) && step(odd, even)) {
        }

        if (index >= grid.whole_tiles) {
            float2 * part = grid.parts + (index - grid.whole_tiles) * (width / 4) * TERNARY_PREFILL_WORKERS + threadIdx.x;
#pragma unroll
            for (int i = 0; i < width / 4; ++i) {
                part[i * TERNARY_PREFILL_WORKERS] = sums[i];
            }
        } else if (p.ids) {
            pair.store(sums, ternary_routed_columns<width>(grid, job.batch));
        } else {
            pair.store(sums, job.dense_columns(p, grid, 0));
        }
    }
}

#endif // __CUDA_ARCH_FEAT_SM90_ALL
