"""The keys and values of a layout's GGUF file."""

import itertools
import string

import gguf
import numpy as np

from tq1gen.layouts.spec import ModelLayout
from tq1gen.layouts.tensors import EMBEDDING, Values, rotated_widths, tensors_of
from tq1gen.resources import MODELS

_CONTEXT_LENGTH = 262144
_NORM_EPSILON = 1e-6
_TOKENIZER_SOURCE = MODELS / "austen-dense-tq1_0.gguf"
_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's mark for a space
_PADDING_LETTERS = 5


def add_hyperparameters(writer: gguf.GGUFWriter, layout: ModelLayout) -> None:
    writer.add_name(layout.name)
    writer.add_vocab_size(layout.vocabulary)
    writer.add_context_length(_CONTEXT_LENGTH)
    writer.add_embedding_length(layout.width)
    writer.add_feed_forward_length(layout.feed_forward)
    writer.add_block_count(layout.layers)
    writer.add_head_count(layout.heads)
    writer.add_head_count_kv(layout.kv_heads)
    writer.add_key_length(layout.head_width)
    writer.add_value_length(layout.head_width)
    writer.add_layer_norm_rms_eps(_NORM_EPSILON)
    if layout.rope.width:
        writer.add_rope_dimension_count(layout.rope.width)
    if layout.rope.base:
        writer.add_rope_freq_base(layout.rope.base)
    if layout.rope.sections:
        writer.add_rope_dimension_sections(layout.rope.sections)
    if layout.experts:
        writer.add_expert_count(layout.experts)
        writer.add_expert_used_count(layout.experts_used)
        writer.add_expert_feed_forward_length(layout.feed_forward)
    if layout.swiglu_clamp:
        writer.add_swiglu_clamp_exp([layout.swiglu_clamp] * layout.layers)
    if layout.sliding_window:
        writer.add_sliding_window(layout.sliding_window)
        writer.add_sliding_window_pattern([not layout.has_full_attention(layer) for layer in range(layout.layers)])
    if net := layout.delta_net:
        writer.add_full_attention_interval(layout.full_attention_interval)
        writer.add_ssm_conv_kernel(net.convolution)
        writer.add_ssm_state_size(net.head_width)
        writer.add_ssm_group_count(net.key_heads)
        writer.add_ssm_time_step_rank(net.value_heads)
        writer.add_ssm_inner_size(net.values)
    if layout.rotation:
        _add_rotation(writer, layout, layout.rotation)


def _add_rotation(writer: gguf.GGUFWriter, layout: ModelLayout, block_size: int) -> None:
    """Random weights are as good in one basis as in another, so only the metadata makes them rotated."""
    matrices = [tensor for tensor in tensors_of(layout) if tensor.values is Values.TERNARY]
    widths = rotated_widths(layout)
    prefix = "prism.hadamard."
    writer.add_uint32(prefix + "version", 2 if layout.is_tied else 1)
    writer.add_bool(prefix + "tied_output", layout.is_tied)
    writer.add_uint32(prefix + "block_size", block_size)
    writer.add_string(prefix + "transform", "normalized-sylvester-walsh-hadamard")
    writer.add_string(prefix + "axis", "input-last-dimension")
    writer.add_string(prefix + "sign_mode", "explicit")
    writer.add_array(prefix + "sign_widths", widths)
    writer.add_array(prefix + "sign_values", np.random.default_rng(0).choice([-1, 1], sum(widths)).tolist())
    writer.add_array(prefix + "weight_names", [tensor.name for tensor in matrices if tensor.role != EMBEDDING])
    writer.add_array(prefix + "inverse_weight_names", [tensor.name for tensor in matrices if tensor.role == EMBEDDING])
    writer.add_bool(prefix + "gdn_v_grouped", layout.delta_net is not None)


def add_tokenizer(writer: gguf.GGUFWriter, vocabulary: int) -> None:
    """That of the test models, cut to the vocabulary or padded to it with words of capitals."""
    fields = gguf.GGUFReader(_TOKENIZER_SOURCE).fields
    keys = gguf.Keys.Tokenizer
    tokens, scores, kinds = (fields[key].contents()[:vocabulary] for key in (keys.LIST, keys.SCORES, keys.TOKEN_TYPE))
    words = (_WORD_START + "".join(word) for word in itertools.product(string.ascii_uppercase, repeat=_PADDING_LETTERS))
    known = set(tokens)
    padding = list(itertools.islice((word for word in words if word not in known), vocabulary - len(tokens)))
    writer.add_tokenizer_model(fields[keys.MODEL].contents())
    writer.add_token_list(tokens + padding)
    writer.add_token_scores(scores + [min(scores)] * len(padding))
    writer.add_token_types(kinds + [int(gguf.TokenType.NORMAL)] * len(padding))
    writer.add_bos_token_id(fields[keys.BOS_ID].contents())
    writer.add_eos_token_id(fields[keys.EOS_ID].contents())
