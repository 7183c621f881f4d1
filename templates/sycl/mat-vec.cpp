#include "mat-vec.hpp"

#include "blocks.hpp"
#include "support.hpp"

constexpr int ROWS_PER_GROUP = 4;

// A sub-group takes one row and up to max_vectors vectors, and four of its lanes take a block.
template <ggml_type type, int max_vectors>
static void ternary_mat_vec(const ggml_sycl_ternary_mat_vec_args & args, const sycl::nd_item<3> & item) {
    using quarter = ternary_quarter<type>;

    const int64_t first = item.get_global_id(0) * max_vectors;
    const int64_t row   = item.get_global_id(1);
    const int     lane  = item.get_local_id(2);
    if (row >= args.rows) {
        return;
    }

    const int    vectors     = max_vectors == 1 ? 1 : sycl::min<int64_t>(max_vectors, args.vectors - first);
    const int    expert      = args.ids ? args.ids[first] : 0;
    const int    row_blocks  = expert < 0 ? 0 : args.cols / quarter::format::weights;
    const char * matrix      = (const char *) args.weights + sycl::max(expert, 0) * args.expert_stride;
    const char * activations = (const char *) args.activations + first * args.activations_stride;

    float sums[max_vectors] = {};
    for (int block = lane / ggml_ternary::DECODER_LANES; block < row_blocks; block += WARP_SIZE / ggml_ternary::DECODER_LANES) {
        const quarter weights(ternary_block<type>(matrix, row * row_blocks + block), lane % ggml_ternary::DECODER_LANES);
        // With this loop unrolled, the CPU runtime takes minutes to compile the kernel.
#pragma unroll 1
        for (int v = 0; v < vectors; ++v) {
            sums[v] += weights.dot((const block_q8_1 *) (activations + v * args.activations_stride) + block * quarter::q8_1_blocks);
        }
    }

    for (int v = 0; v < vectors; ++v) {
        const float sum = sycl::reduce_over_group(item.get_sub_group(), sums[v], sycl::plus<float>());
        if (lane == 0) {
            args.dst[(first + v) * args.dst_stride / sizeof(float) + row] = sum;
        }
    }
}

template <ggml_type type, int max_vectors> static void launch(const ggml_sycl_ternary_mat_vec_args args, const queue_ptr stream) {
    const sycl::range<3> groups(ceil_div(args.vectors, max_vectors), ceil_div(args.rows, ROWS_PER_GROUP), 1);
    const sycl::range<3> group(1, ROWS_PER_GROUP, WARP_SIZE);
    stream->parallel_for(sycl::nd_range<3>(groups * group, group), [=](sycl::nd_item<3> item) [[sycl::reqd_sub_group_size(WARP_SIZE)]] {
        ternary_mat_vec<type, max_vectors>(args, item);
    });
}

void ggml_sycl_ternary_mat_vec(const ggml_type type, const ggml_sycl_ternary_mat_vec_args & args, const queue_ptr stream) {
    const bool served = ggml_sycl_ternary_dispatch(type, [&](auto constant) {
        // Vectors share a sub-group only if they share their weights.
        if (args.ids || args.vectors == 1) {
            launch<decltype(constant)::value, 1>(args, stream);
        } else {
            launch<decltype(constant)::value, MMVQ_MAX_BATCH_SIZE>(args, stream);
        }
    });
    GGML_ASSERT(served);
}
