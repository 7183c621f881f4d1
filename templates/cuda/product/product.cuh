#pragma once

// A matrix product as the tensor-core kernels see it, and the mapping of its rows to tiles that they share.
//
// An MMA gives each thread results of two rows, so rows are handled in pairs. With a gate, a pair's members are the same row of the
// up matrix and of the gate, so that the thread can apply the GLU. Without one they are neighbours, which it can store together.
// A column of dst is a token, counted through all channels.

#include "../formats/formats.cuh"
#include "../launch.cuh"

namespace ggml_ternary {

// That share an input and so a launch, as Q, K and V do.
constexpr int MAX_MATRICES = 3;

struct matrix_desc {
    const char *  weights;
    const float * scale; // of the whole matrix, or null; constant
    const float * bias;  // or null
    float *       dst;   // contiguous
    int           rows;
    int           bias_stride; // between columns; 0 if one serves them all
    int           first_part;  // the number of its first tile or CTA, from number_parts; INT_MAX if the matrix is absent
};

// Each GLU that ggml fuses is a gate times a sigmoid, so one formula serves them all. BitNet has ReLU squared instead.
struct glu_formula {
    float limit;
    float up_offset;
    float linear;
    float cubic;
    bool  is_relu_squared;

    __device__ float operator()(float gate, float up) const {
        gate = fminf(gate, limit);
        up   = fmaxf(fminf(up, limit), -limit) + up_offset;
        return up * gate * (is_relu_squared ? fmaxf(gate, 0.0f) : 1.0f / (1.0f + expf(-gate * (linear + cubic * gate * gate))));
    }
};

constexpr int TRANSFORM_VECTOR  = 4 * WARP_SIZE; // floats that a warp loads at once, and the size of a head that can be normalized or moved
constexpr int TRANSFORM_SPAN    = 512;           // divides the length of a transformed row
constexpr int MAX_HADAMARD_SIZE = 4096;

// What is done to x on its way into a product, beyond a norm over the row. It needs contiguous rows and a single channel.
struct input_transform {
    const float * head_norm_weights; // or null; constant
    const float * gate;              // or null; x is multiplied by its SiLU or its sigmoid
    bool          gate_is_silu;
    int           gate_head_vectors;
    int64_t       gate_head_stride;
    int64_t       gate_token_stride;
    int           heads_per_group; // if above 1, heads go from the order [member][group] to [group][member]
    int           head_groups;
    const float * signs;         // or null; constant
    int           hadamard_size; // or 0
    float *       normalized;    // or null; gets the result of the norm over the row

    bool is_present() const { return gate || hadamard_size || normalized; }
};

// dst = scale * weights * x + bias for each matrix, or the GLU of that for a gate and for a single matrix.
struct product_desc {
    matrix_desc matrices[MAX_MATRICES];
    int         blocks_per_row; // of the format
    int         row_bytes;
    bool        constant_weights; // no kernel writes them, so they can be read before the previous one has ended

    const char *  gate;       // or null
    const float * gate_scale; // or null
    const float * gate_bias;  // or null
    glu_formula   glu;

    const float * x;
    int           tokens; // in a channel
    int64_t       token_stride;

    const float * norm_weights; // if not null, x stands for rms_norm(x) * norm_weights; constant
    float         norm_eps;

    input_transform transform;

    // Dimensions 2 and 3 are flattened into channels. MUL_MAT_ID has a channel of one token for each id.
    int             channels;
    uint3           ne2;
    uint3           broadcast[2];
    int64_t         weight_strides[2];
    int64_t         x_strides[2];
    const int32_t * ids; // or null
    int             ids_stride;
    int             experts;

    // For the host only.
    ggml_type type;
    int       matrix_count;
    size_t    x_bytes;
    bool      overwrites_x; // the allocator may put the result of fused nodes where their input was

    bool has_bias() const { return matrices[0].bias || matrices[1].bias || matrices[2].bias || gate_bias; }

    int pairs_of(const matrix_desc & matrix) const { return gate ? matrix.rows : (matrix.rows + 1) / 2; }

    // Cuts each matrix into parts(matrix) parts, such as tiles, so that no part spans two matrices. Numbers them all in one
    // sequence, and returns their count.
    template <typename F>
    int number_parts(const F parts) {
        int count = 0;
        for (matrix_desc & matrix : matrices) {
            matrix.first_part = matrix.rows ? count : INT_MAX;
            count += matrix.rows ? parts(matrix) : 0;
        }
        return count;
    }

    // The same for parts of so many pairs.
    int number_tiles(const int pairs) {
        return number_parts([&](const matrix_desc & matrix) { return ceil_div(pairs_of(matrix), pairs); });
    }

    // The rows of a matrix from one pair to the next.
    __device__ int pair_rows() const { return gate ? 1 : 2; }

    __device__ int matrix_of(const int part) const { return (part >= matrices[1].first_part) + (part >= matrices[2].first_part); }

    __device__ const float * channel_x(const int channel) const {
        const uint2 i = fast_div_modulo(channel, ne2);
        return x + i.y * x_strides[0] + i.x * x_strides[1];
    }

    // Negative for an id that is skipped, and whose result is zero.
    __device__ const int32_t & channel_expert(const int channel) const {
        const uint2 i = fast_div_modulo(channel, ne2);
        return ids[i.x * ids_stride + i.y];
    }

    // In bytes from the start of a matrix.
    __device__ int64_t channel_weights(const int channel) const {
        if (ids) {
            return max(channel_expert(channel), 0) * weight_strides[0];
        }
        const uint2 i = fast_div_modulo(channel, ne2);
        return fastdiv(i.y, broadcast[0]) * weight_strides[0] + fastdiv(i.x, broadcast[1]) * weight_strides[1];
    }
};

// The columns of dst that a thread's accumulators belong to: two of every eight.
struct column_range {
    int first;
    int left; // from the first to the end of its channel

    static constexpr __device__ int offset(const int i) { return i / 2 * 8 + i % 2; }

    __device__ bool has(const int i) const { return offset(i) < left; }
};

// One pair of rows. `member` is 0 for its first row and 1 for its second.
struct row_pair {
    const product_desc & p;
    const matrix_desc &  matrix;
    const int            row;

    __device__ row_pair(const product_desc & p, const int matrix, const int pair)
        : p(p), matrix(p.matrices[matrix]), row(pair * p.pair_rows()) {}

    // The pairs from this one on that have such a member. The last pair of an odd number of rows has no second.
    __device__ int pairs_left(const int member) const { return p.gate ? matrix.rows - row : (matrix.rows - row - member + 1) >> 1; }

    __device__ int row_of(const int member) const { return p.gate ? row : row + member; }

    __device__ const char * weights(const int member) const {
        return (p.gate && member ? p.gate : matrix.weights) + int64_t(row_of(member)) * p.row_bytes;
    }

    __device__ float * dst(const int column) const { return matrix.dst + int64_t(column) * matrix.rows + row; }

    // Or null.
    __device__ const float * bias(const int member, const int column) const {
        const float * data = p.gate && member ? p.gate_bias : matrix.bias;
        return data ? data + int64_t(column) * matrix.bias_stride + row_of(member) : nullptr;
    }

    __device__ float2 scales() const {
        const float * second = p.gate ? p.gate_scale : matrix.scale;
        return { matrix.scale ? *matrix.scale : 1.0f, second ? *second : 1.0f };
    }

    template <int count, typename columns_t>
    __device__ __forceinline__ void load_biases(float2 (&values)[count], const columns_t columns) const {
#pragma unroll
        for (int member = 0; member < 2; ++member) {
            const float * bias = p.gate && member ? p.gate_bias : matrix.bias;
            if (bias) {
                for_each_column<count>(bias, matrix.bias_stride, member, columns,
                                       [&](const float * at, const int i) { (member ? values[i].y : values[i].x) = *at; });
            }
        }
    }

    template <int count, typename columns_t>
    __device__ __forceinline__ void store(float2 (&values)[count], const columns_t columns) const {
        if (!p.gate && matrix.rows % 2 == 0) {
            for_each_column<count>(matrix.dst, matrix.rows, 0, columns, [&](float * at, const int i) { *(float2 *) at = values[i]; });
            return;
        }
        if (p.gate) {
#pragma unroll
            for (float2 & value : values) {
                value.x = p.glu(value.y, value.x);
            }
        } else {
            for_each_column<count>(matrix.dst, matrix.rows, 1, columns, [&](float * at, const int i) { *at = values[i].y; });
        }
        for_each_column<count>(matrix.dst, matrix.rows, 0, columns, [&](float * at, const int i) { *at = values[i].x; });
    }

  private:
    template <int count, typename T, typename columns_t, typename F>
    __device__ __forceinline__ void for_each_column(T * data, const int stride, const int member, const columns_t columns,
                                                    const F visit) const {
        if (row_of(member) >= matrix.rows) {
            return;
        }
        const char * first = (const char *) (data + int64_t(columns.first) * stride + row_of(member));
#pragma unroll
        for (int i = 0; i < count; ++i) {
            T * at = (T *) (first + uint64_t(uint32_t(columns.offset(i))) * uint32_t(stride * sizeof(float)));
            if (columns.has(i)) {
                visit(at, i);
            }
        }
    }
};

} // namespace ggml_ternary
