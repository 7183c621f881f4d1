"""A small random BitNet b1.58, under the tensor names of transformers."""

import numpy as np

WIDTH, FEED_FORWARD, LAYERS, HEADS, KV_HEADS, VOCABULARY = 256, 512, 2, 4, 2, 64
ROPE_BASE, EPSILON = 500_000.0, 1e-5
TOKENS = [3, 41, 7, 7, 60, 22, 0, 19]

_KV_WIDTH = WIDTH // HEADS * KV_HEADS
_MATRICES = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (_KV_WIDTH, WIDTH),
    "self_attn.v_proj": (_KV_WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (FEED_FORWARD, WIDTH),
    "mlp.up_proj": (FEED_FORWARD, WIDTH),
    "mlp.down_proj": (WIDTH, FEED_FORWARD),
}
_NORMS = {
    "input_layernorm": WIDTH,
    "self_attn.attn_sub_norm": WIDTH,
    "post_attention_layernorm": WIDTH,
    "mlp.ffn_sub_norm": FEED_FORWARD,
}


def tensors():
    """An array, or for a ternary matrix its values and its scale. The first layer's scales need 32 bits."""
    rng = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    model = {"model.embed_tokens": rng.normal(0, 0.5, (VOCABULARY, WIDTH)), "model.norm": rng.normal(1, 0.1, WIDTH)}
    for layer in range(LAYERS):
        model |= {f"model.layers.{layer}.{name}": rng.normal(1, 0.1, size) for name, size in _NORMS.items()}
    model = {name: array.astype(np.float32) for name, array in model.items()}
    for layer in range(LAYERS):
        for name, shape in _MATRICES.items():
            scale = rng.uniform(0.04, 0.09) if layer == 0 else rng.randint(10, 24) / 256
            model[f"model.layers.{layer}.{name}"] = rng.randint(-1, 2, shape), np.float32(scale)
    return model
