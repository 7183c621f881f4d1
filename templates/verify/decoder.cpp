// Compares the three decoders of one format with ggml's dequantize, for every byte value at every position of a block.
// The command line defines TYPE, BLOCK and DEQUANTIZE.

#include "formats.cuh"
#include "ggml-impl.h"
#include "ggml-quants.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

using format = ggml_ternary::format_traits<TYPE>;

static_assert(format::bytes == sizeof(BLOCK), "the spec's block is not the size of ggml's");

constexpr int LANES       = 4;
constexpr int BACKGROUNDS = 8;  // a carry out of one byte shows only beside some of its neighbours

using lane_words = uint32_t[LANES][format::words];

static int digit_at(const lane_words & words, int position) {
    return words[position % 16 / 4][position / 16] >> 8 * (position % 4) & 0xFF;
}

static bool is_permutation() {
    bool taken[format::weights] = {};
    for (int i = 0; i < format::weights; i++) {
        const int position = format::permuted_position(i);
        if (position < 0 || position >= format::weights || taken[position]) {
            printf("error: permuted_position(%d) is %d, which is outside the block or taken\n", i, position);
            return false;
        }
        taken[position] = true;
    }
    return true;
}

static bool decodes_as_ggml(const uint8_t * block) {
    float expected[format::weights];
    DEQUANTIZE((const BLOCK *) block, expected, format::weights);

    ggml_fp16_t scale;
    memcpy(&scale, block + format::scale_offset, sizeof(scale));

    // A word that a decoder leaves unwritten must not pass for digits.
    lane_words ordered;
    lane_words permuted;
    memset(ordered, 0xFF, sizeof(ordered));
    memset(permuted, 0xFF, sizeof(permuted));
    for (int lane = 0; lane < LANES; lane++) {
        format::decode(block, lane, ordered[lane]);
        format::decode_permuted(block, lane, permuted[lane]);
    }

    const float d = GGML_FP16_TO_FP32(scale);
    for (int i = 0; i < format::weights; i++) {
        const struct {
            const char * decoder;
            int          digit;
        } results[] = {
            { "digit",           format::digit(block, i)                          },
            { "decode",          digit_at(ordered, i)                             },
            { "decode_permuted", digit_at(permuted, format::permuted_position(i)) },
        };
        for (const auto & [decoder, digit] : results) {
            const float weight = (digit - format::zero_point) * d;
            if (weight != expected[i] && !(std::isnan(weight) && std::isnan(expected[i]))) {
                printf("error: %s() makes weight %d %g, but ggml makes it %g\n", decoder, i, weight, expected[i]);
                return false;
            }
        }
    }
    return true;
}

int main() {
    if (!is_permutation()) {
        return 1;
    }

    std::mt19937       rng(1);
    alignas(4) uint8_t memory[format::bytes + 2];
    int                blocks = 0;
    for (int position = 0; position < format::bytes; position++) {
        for (int value = 0; value < 256; value++) {
            for (int background = 0; background < BACKGROUNDS; background++, blocks++) {
                for (uint8_t & byte : memory) {
                    byte = rng();
                }
                uint8_t * block = memory + background % 2 * (format::bytes % 4);  // as the second block of a row is
                block[position] = value;
                if (!decodes_as_ggml(block)) {
                    printf("in the block");
                    for (int i = 0; i < format::bytes; i++) {
                        printf(" %02x", block[i]);
                    }
                    printf("\n");
                    return 1;
                }
            }
        }
    }
    printf("equals ggml for all 256 values of each of %d bytes, in %d blocks\n", format::bytes, blocks);
    return 0;
}
