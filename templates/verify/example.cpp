// Prints the weights that ggml finds in one block, whose bytes are the arguments, in hexadecimal.
// The command line defines BLOCK, DEQUANTIZE and WEIGHTS.

#include "ggml-quants.h"

#include <cstdio>
#include <cstdlib>

int main(int argc, char ** argv) {
    BLOCK block;
    if (argc != 1 + int(sizeof(block))) {
        printf("error: ggml's block has %zu bytes, not %d\n", sizeof(block), argc - 1);
        return 1;
    }
    for (size_t i = 0; i < sizeof(block); i++) {
        ((uint8_t *) &block)[i] = uint8_t(strtoul(argv[1 + i], nullptr, 16));
    }

    float weights[WEIGHTS];
    DEQUANTIZE(&block, weights, WEIGHTS);
    for (const float weight : weights) {
        printf("%.9g\n", weight);
    }
    return 0;
}
