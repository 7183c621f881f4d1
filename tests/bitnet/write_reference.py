"""Writes reference.npz: the logits that transformers' BitNetForCausalLM gives the small model, in float32.

`rounded` is ReLU squared with activations of 8 bits, as the model is trained.
Needs torch and transformers, which the tests do not. Run it in this folder.
"""

import numpy as np
import small_bitnet as small
import torch
from transformers import BitNetConfig, BitNetForCausalLM
from transformers.integrations.bitnet import ActQuant


def build(activation):
    config = BitNetConfig(
        vocab_size=small.VOCABULARY,
        hidden_size=small.WIDTH,
        intermediate_size=small.FEED_FORWARD,
        num_hidden_layers=small.LAYERS,
        num_attention_heads=small.HEADS,
        num_key_value_heads=small.KV_HEADS,
        hidden_act=activation,
        rms_norm_eps=small.EPSILON,
        rope_parameters={"rope_type": "default", "rope_theta": small.ROPE_BASE},
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=None,
    )
    state = {
        f"{name}.weight": torch.tensor(tensor[0] * tensor[1] if isinstance(tensor, tuple) else tensor).float()
        for name, tensor in small.tensors().items()
    }
    model = BitNetForCausalLM(config).eval()
    model.load_state_dict(state | {"lm_head.weight": state["model.embed_tokens.weight"]})
    return model


def with_rounded_activations(model):
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            module.register_forward_pre_hook(lambda _, inputs: ActQuant.apply(*inputs))
    return model


if __name__ == "__main__":
    models = {"relu2": build("relu2"), "silu": build("silu"), "rounded": with_rounded_activations(build("relu2"))}
    with torch.no_grad():
        logits = {name: model(torch.tensor([small.TOKENS])).logits[0].numpy() for name, model in models.items()}
    np.savez("reference.npz", **logits)
