#pragma once

// What tells the instances of the decode kernel apart.

#include "layout.cuh"

namespace ggml_ternary::decode {

// The planes of quants that a type's activations get. Real activations have outlier channels, so one int8 scale for a whole step
// would round them worse than a CPU backend that has one for each 32. A Hadamard transform spreads the outliers out.
template <ggml_type type>
constexpr int planes_for(const bool is_rotated) {
    return !is_rotated && format_traits<type>::cpu_activation_group < step_traits<type>::weights ? 2 : 1;
}

// Split tiles have instances of their own, since even unused they would slow each launch by 40 ns.
template <ggml_type type_, int max_tokens_, int planes_, bool has_split_tiles_>
struct instance {
    static constexpr ggml_type type            = type_;
    static constexpr int       max_tokens      = max_tokens_;
    static constexpr int       planes          = planes_;
    static constexpr bool      has_split_tiles = has_split_tiles_;

    // Such an instance serves only rotated input, which ternary_transform quantizes. Its own quantizer is left out.
    static constexpr bool only_copies_x = planes < planes_for<type>(false);

    // With PDL, the next launch loads its first weights while this one runs, if its CTA fits beside this one's. Older GPUs have no
    // PDL, and for later ones than Hopper ptxas needs more registers.
#if __CUDA_ARCH__ > GGML_CUDA_CC_HOPPER
    static constexpr int max_tokens_for_two_ctas = 1;
#elif __CUDA_ARCH__ == GGML_CUDA_CC_HOPPER
    static constexpr int max_tokens_for_two_ctas = FEW_TOKENS;
#else
    static constexpr int max_tokens_for_two_ctas = 0;
#endif // __CUDA_ARCH__ > GGML_CUDA_CC_HOPPER

    static constexpr int ctas_per_sm =
        max_tokens <= max_tokens_for_two_ctas && format_traits<type>::is_lean && planes * step_traits<type>::weights <= 256 ? 2 : 1;
};

} // namespace ggml_ternary::decode
