#include "mul-mat.cuh"
#include "describe.cuh"

static bool ternary_enabled() {
    static const char * portable = getenv("GGML_CUDA_TERNARY_PORTABLE");
    static const bool   enabled  = !portable || !atoi(portable);
    return enabled;
}

static bool ternary_is_constant(const ggml_tensor * weights) {
    return weights->op == GGML_OP_NONE && ggml_backend_buffer_get_usage(weights->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

static bool ternary_is_aligned(const void * data, const size_t alignment) {
    return uintptr_t(data) % alignment == 0;
}

bool ternary_describe(ternary_product & p, const ggml_tensor * weights, const ggml_tensor * x, const ggml_tensor * ids) {
    if (!ggml_cuda_is_ternary(weights->type) || !ternary_enabled() || x->type != GGML_TYPE_F32 || x->nb[0] != sizeof(float) ||
            !ternary_is_aligned(x->data, sizeof(float4)) || (x->nb[1] | x->nb[2] | x->nb[3]) % sizeof(float4) != 0) {
        return false;
    }

    // Offsets within a tile have 32 bits.
    if (weights->nb[1] >= 1 << 24 || weights->ne[1] >= 1 << 29 || ggml_is_empty(weights) || ggml_is_empty(x)) {
        return false;
    }

    p                  = {};
    p.type             = weights->type;
    p.blocks           = weights->ne[0]/ggml_blck_size(weights->type);
    p.row_bytes        = weights->nb[1];
    p.constant_weights = true;
    p.x                = (const float *) x->data;
    p.x_end            = (const char *) x->data + ggml_nbytes(x);
    p.token_stride     = x->nb[1]/sizeof(float);

    p.weight_strides[0] = weights->nb[2];
    p.weight_strides[1] = weights->nb[3];

    if (ids) {
        p.ids          = (const int32_t *) ids->data;
        p.ids_stride   = ids->nb[1]/sizeof(int32_t);
        p.experts      = weights->ne[2];
        p.tokens       = 1;
        p.channels     = ggml_nelements(ids);
        p.ne2          = init_fastdiv_values(ids->ne[0]);
        p.x_strides[0] = x->ne[1] == 1 ? 0 : p.token_stride;
        p.x_strides[1] = x->nb[2]/sizeof(float);
        return ids->nb[0] == sizeof(int32_t) && (x->ne[1] == 1 || x->ne[1] == ids->ne[0]);
    }

    // Channels that share one matrix are just more tokens.
    const bool flat = ggml_is_matrix(weights) && ggml_is_contiguous(x);

    p.tokens       = flat ? ggml_nrows(x) : x->ne[1];
    p.channels     = ggml_nrows(x)/p.tokens;
    p.ne2          = init_fastdiv_values(x->ne[2]);
    p.token_stride = flat ? x->ne[0] : p.token_stride;
    for (int i = 0; i < 2; ++i) {
        p.broadcast[i] = init_fastdiv_values(x->ne[2 + i]/weights->ne[2 + i]);
        p.x_strides[i] = x->nb[2 + i]/sizeof(float);
    }
    return true;
}

// The distance between the columns of a bias, or -1 if it has a layout that the kernels do not read.
static int ternary_bias_stride(const ternary_product & p, const ggml_tensor * bias, const int64_t rows) {
    if (bias->type != GGML_TYPE_F32 || bias->ne[0] != rows || !ggml_is_contiguous(bias)) {
        return -1;
    }
    if (ggml_nrows(bias) == (p.ids ? p.experts : p.tokens*p.channels)) {
        return rows;
    }
    return ggml_nrows(bias) == 1 ? 0 : -1;
}

bool ternary_add_matrix(ternary_product & p, const ggml_tensor * weights, const ggml_tensor * bias, const ggml_tensor * dst) {
    ternary_matrix * matrix = std::find_if(p.matrices, std::end(p.matrices), [](const ternary_matrix & m) { return m.rows == 0; });
    if (matrix == std::end(p.matrices)) {
        return false;
    }

    matrix->weights     = (const char *) weights->data;
    matrix->rows        = weights->ne[1];
    matrix->dst         = (float *) dst->data;
    matrix->bias        = bias ? (const float *) bias->data : nullptr;
    matrix->bias_stride = bias ? ternary_bias_stride(p, bias, matrix->rows) : 0;

    p.constant_weights  = p.constant_weights && ternary_is_constant(weights);
    p.overwrites_x      = p.overwrites_x || (dst->data < p.x_end && (const void *) p.x < (const char *) dst->data + ggml_nbytes(dst));

    return matrix->bias_stride >= 0 && dst->type == GGML_TYPE_F32 && ggml_is_contiguous(dst) && ternary_is_aligned(dst->data, sizeof(float2)) &&
        weights->type == p.type && int64_t(weights->nb[1]) == p.row_bytes && (matrix->weights - p.matrices[0].weights) % 16 == 0;
}

bool ternary_add_gate(ternary_product & p, const ggml_tensor * gate, const ggml_tensor * bias, const ggml_glu_op glu_op, const float glu_limit) {
    ternary_matrix & up = p.matrices[0];

    p.gate             = (const char *) gate->data;
    p.gate_bias        = bias ? (const float *) bias->data : nullptr;
    p.constant_weights = p.constant_weights && ternary_is_constant(gate);

    constexpr float gelu_slope = 1.59576912f; // 2 * sqrt(2 / pi), since 1 + tanh(x) = 2 * sigmoid(2 * x)
    switch (glu_op) {
        case GGML_GLU_OP_SWIGLU:       p.glu = { INFINITY,  0.0f, 1.0f,       0.0f                 }; break;
        case GGML_GLU_OP_GEGLU:        p.glu = { INFINITY,  0.0f, gelu_slope, gelu_slope*0.044715f }; break;
        case GGML_GLU_OP_SWIGLU_OAI:   p.glu = { 7.0f,      1.0f, 1.702f,     0.0f                 }; break;
        case GGML_GLU_OP_SWIGLU_CLAMP: p.glu = { glu_limit, 0.0f, 1.0f,       0.0f                 }; break;
        default:                       return false;
    }
    return !bias || (up.bias && ternary_bias_stride(p, bias, up.rows) == up.bias_stride);
}

bool ternary_launch(ggml_backend_cuda_context & ctx, const ternary_product & p) {
    if (ternary_launch_decode(ctx, p)) {
        return true;
    }
    if (ternary_launch_prefill(ctx, p)) {
        return true;
    }
    return false;
}

bool ggml_cuda_ternary_mul_mat(
        ggml_backend_cuda_context & ctx, const ggml_tensor * src0, const ggml_tensor * src1, const ggml_tensor * ids, ggml_tensor * dst,
        const ggml_cuda_mm_fusion_args_host * fusion) {
    const ggml_cuda_mm_fusion_args_host fused = fusion ? *fusion : ggml_cuda_mm_fusion_args_host{};
    if (fused.x_scale || fused.gate_scale || fused.shared_up) {
        return false;
    }

    ternary_product p;
    return ternary_describe(p, src0, src1, ids) && ternary_add_matrix(p, src0, fused.x_bias, dst) &&
        (!fused.gate || ternary_add_gate(p, fused.gate, fused.gate_bias, fused.glu_op, fused.glu_limit)) && ternary_launch(ctx, p);
}
