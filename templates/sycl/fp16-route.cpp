#include "fp16-route.hpp"

#include "../convert.hpp"
#include "../gemm.hpp"

#include <cstdlib>
#include <string>

constexpr int FP32_BIAS          = 127;
constexpr int FP32_MANTISSA_BITS = 23;

// A token's largest activation lands between 2^14 and 2^15, the highest octave that cannot round up to infinity.
constexpr int PEAK_EXPONENT = 14;

constexpr int GROUP_SIZE = 256;

bool ggml_sycl_ternary_user_allows_fp16() {
    static const bool allowed = [] {
        const char *      value     = std::getenv("GGML_SYCL_DYNAMIC_PRECISION");
        const std::string precision = value ? value : "";
        return precision != "F32" && precision != "f32";
    }();
    return allowed;
}

static float power_of_two(const int exponent) {
    return sycl::bit_cast<float>(uint32_t(exponent + FP32_BIAS) << FP32_MANTISSA_BITS);
}

// Each token has a power of two of its own, which changes no digit and keeps a small token precise beside a large one.
static void scale_to_fp16(const float * src, sycl::half * dst, int * shifts, const int64_t cols, const int64_t tokens,
                          const queue_ptr stream) {
    stream->parallel_for(sycl::nd_range<1>(tokens * GROUP_SIZE, GROUP_SIZE), [=](sycl::nd_item<1> item) {
        const int64_t token = item.get_group(0);

        // Read from the bits, since the compiler's fast math may assume that zero and infinity never reach ilogb.
        int biased_exponent = 0;
        for (int64_t col = item.get_local_id(0); col < cols; col += GROUP_SIZE) {
            biased_exponent = sycl::max(biased_exponent, sycl::bit_cast<int>(src[token * cols + col]) >> FP32_MANTISSA_BITS & 0xFF);
        }
        biased_exponent = sycl::reduce_over_group(item.get_group(), biased_exponent, sycl::maximum<int>());

        // The power and its inverse must both be normal numbers.
        const int shift = sycl::min(PEAK_EXPONENT - (biased_exponent - FP32_BIAS), FP32_BIAS - 1);
        for (int64_t col = item.get_local_id(0); col < cols; col += GROUP_SIZE) {
            dst[token * cols + col] = src[token * cols + col] * power_of_two(shift);
        }
        if (item.get_local_id(0) == 0) {
            shifts[token] = shift;
        }
    });
}

static void scale_back(float * result, const int * shifts, const int64_t rows, const int64_t tokens, const queue_ptr stream) {
    const sycl::nd_range<2> range(sycl::range<2>(tokens, GGML_PAD(rows, GROUP_SIZE)), sycl::range<2>(1, GROUP_SIZE));
    stream->parallel_for(range, [=](sycl::nd_item<2> item) {
        const int64_t token = item.get_global_id(0);
        const int64_t row   = item.get_global_id(1);
        if (row < rows) {
            result[token * rows + row] *= power_of_two(-shifts[token]);
        }
    });
}

static void gemm([[maybe_unused]] ggml_backend_sycl_context & ctx, const sycl::half * weights, const sycl::half * activations,
                 float * result, const int64_t rows, const int64_t tokens, const int64_t cols, const queue_ptr stream) {
#if GGML_SYCL_DNNL
    if (ggml_sycl_ternary_takes_onednn()) {
        GGML_SYCL_DEBUG("[SYCL] ternary fp16 GEMM by oneDNN\n");
        constexpr auto f16 = DnnlGemmWrapper::to_dt<sycl::half>();
        DnnlGemmWrapper::row_gemm(ctx, rows, tokens, cols, weights, f16, activations, f16, result, DnnlGemmWrapper::to_dt<float>(), stream);
        return;
    }
#endif // GGML_SYCL_DNNL
    GGML_SYCL_DEBUG("[SYCL] ternary fp16 GEMM by oneMKL\n");
    oneapi::mkl::blas::column_major::gemm(*stream, oneapi::mkl::transpose::trans, oneapi::mkl::transpose::nontrans, rows, tokens, cols,
                                          1.0f, weights, cols, activations, cols, 0.0f, result, rows);
}

void ggml_sycl_ternary_mul_mat_fp16(ggml_backend_sycl_context & ctx, const ggml_tensor * src0, ggml_tensor * dst, const char * weights,
                                    const float * activations, float * result, const int64_t tokens, const queue_ptr stream) {
    const int64_t cols = src0->ne[0];
    const int64_t rows = src0->ne[1];

    ggml_sycl_pool_alloc<sycl::half> weights_fp16(ctx.pool(), rows * cols);
    ggml_sycl_pool_alloc<sycl::half> activations_fp16(ctx.pool(), tokens * cols);
    ggml_sycl_pool_alloc<int>        shifts(ctx.pool(), tokens);
    {
        scope_op_debug_print log(__func__, "/to_fp16_sycl", dst, /*num_src=*/2, " : converting src0 to fp16");
        ggml_get_to_fp16_sycl(src0->type, dst)(weights, weights_fp16.get(), rows * cols, stream);
    }
    scale_to_fp16(activations, activations_fp16.get(), shifts.get(), cols, tokens, stream);
    gemm(ctx, weights_fp16.get(), activations_fp16.get(), result, rows, tokens, cols, stream);
    scale_back(result, shifts.get(), rows, tokens, stream);
}
