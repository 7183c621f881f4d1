// Prints the dot product of each format's row of weights with one row of Q8_0. The standard input has the activations
// and then the rows. formats.h has the blocks' structs, ROW, and EACH_FORMAT.

#include "formats.h"
#include "quants-ternary.h"

#include <stdio.h>

float ggml_table_f32_f16[1 << 16];

static block_q8_0 activations[ROW / QK8_0];

#define PRINT_PRODUCT(name, block_weights)                                         \
    {                                                                              \
        static block_##name row[ROW / block_weights];                              \
        float               product;                                               \
        if (fread(row, sizeof(row), 1, stdin) == 1) {                              \
            ggml_vec_dot_##name##_q8_0(ROW, &product, 0, row, 0, activations, 0, 1); \
            printf("%.9g\n", (double) product);                                    \
        }                                                                          \
    }

int main(void) {
    for (int bits = 0; bits < 1 << 16; bits++) {
        ggml_table_f32_f16[bits] = GGML_FP16_TO_FP32(bits);
    }
    if (fread(activations, sizeof(activations), 1, stdin) == 1) {
        EACH_FORMAT(PRINT_PRODUCT)
    }
    return 0;
}
