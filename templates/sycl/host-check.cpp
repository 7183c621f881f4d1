// Compiles the block arithmetic of the SYCL kernels as plain C++, and compares it with ggml's dequantize for every byte
// value at every position. The command line defines TYPE, BLOCK and DEQUANTIZE.

#include "ggml-impl.h"
#include "ggml-quants.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

// The guard keeps the backend's header out, and these stand in for the little that blocks.hpp takes from it.
#define GGML_SYCL_COMMON_HPP

namespace sycl {
struct half {
    ggml_fp16_t bits;

    operator float() const { return GGML_FP16_TO_FP32(bits); }
};
} // namespace sycl

namespace dpct {
static int dp4a(const int a, const int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += int8_t(a >> shift) * int8_t(b >> shift);
    }
    return sum;
}
} // namespace dpct

struct dfloat2 {
    float values[2];

    float & x() { return values[0]; }

    float & y() { return values[1]; }
};

struct alignas(4) sycl_block_q8_1 {
    sycl::half ds[2];
    int8_t     qs[QK8_1];
};

static_assert(sizeof(sycl_block_q8_1) == sizeof(block_q8_1));
#define block_q8_1 sycl_block_q8_1

#include "ggml-sycl/ternary/blocks.hpp"

using format = ggml_ternary::format_traits<TYPE>;

static_assert(format::bytes == sizeof(BLOCK), "the spec's block is not the size of ggml's");

static std::mt19937 rng(1);

static bool dequantizes_as_ggml(const uint8_t * block, const float * expected) {
    for (int i = 0; i < format::weights; i += 2) {
        dfloat2 pair;
        dequantize_ternary<TYPE>(block, 0, i, pair);
        if (pair.x() != expected[i] || pair.y() != expected[i + 1]) {
            printf("error: weights %d and %d are %g and %g, but ggml makes them %g and %g\n", i, i + 1, pair.x(), pair.y(), expected[i],
                   expected[i + 1]);
            return false;
        }
    }
    return true;
}

static bool multiplies_as_ggml(const uint8_t * block, const float * weights) {
    block_q8_1 activations[format::weights / QK8_1];

    double expected  = 0.0;
    double magnitude = 0.0;
    for (int i = 0; i < format::weights; i++) {
        block_q8_1 & q8_1 = activations[i / QK8_1];
        if (i % QK8_1 == 0) {
            q8_1.ds[0].bits = GGML_FP32_TO_FP16(1.0f + rng() % 64 / 64.0f);
            q8_1.ds[1].bits = GGML_FP32_TO_FP16(INFINITY); // the sum, which can overflow and so must not be used
        }
        q8_1.qs[i % QK8_1] = int(rng() % 255) - 127;

        const double product = double(weights[i]) * q8_1.ds[0] * q8_1.qs[i % QK8_1];
        expected += product;
        magnitude += std::fabs(product);
    }

    double sum = 0.0;
    for (int lane = 0; lane < ggml_ternary::DECODER_LANES; lane++) {
        sum += ternary_quarter<TYPE>(block, lane).dot(activations);
    }
    if (!(std::fabs(sum - expected) <= 1e-6 * magnitude)) {
        printf("error: the dot product is %g, but ggml's weights give %g\n", sum, expected);
        return false;
    }
    return true;
}

int main() {
    alignas(4) uint8_t memory[format::bytes + 2];

    int blocks = 0;
    for (int position = 0; position < format::bytes; position++) {
        for (int value = 0; value < 256; value++, blocks++) {
            for (uint8_t & byte : memory) {
                byte = rng();
            }
            uint8_t * block = memory + rng() % 2 * (format::bytes % 4); // as the second block of a row is
            block[position] = value;
            if (!std::isfinite(ternary_scale<TYPE>(block))) {
                block[format::scale_offset + 1] ^= 0x40;
            }

            float weights[format::weights];
            DEQUANTIZE((const BLOCK *) block, weights, format::weights);
            if (!dequantizes_as_ggml(block, weights) || !multiplies_as_ggml(block, weights)) {
                printf("with the value %d in byte %d\n", value, position);
                return 1;
            }
        }
    }
    printf("dequantize and dot product equal ggml's in %d blocks\n", blocks);
    return 0;
}
