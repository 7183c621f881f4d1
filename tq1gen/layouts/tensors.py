"""The tensors of a layout, under the names that llama.cpp reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tq1gen.layouts.spec import DeltaNet, ModelLayout

EMBEDDING = "token_embd"
_LOGIT_DEVIATION = 3.0  # a sampler then has a handful of likely tokens to choose from, as with a trained model


class Values(Enum):
    TERNARY = auto()  # these alone take the file's type
    NORMAL = auto()
    NEAR_ONE = auto()
    SIGNS = auto()
    DECAY_RATES = auto()
    STEP_BIASES = auto()


@dataclass(frozen=True)
class LayoutTensor:
    role: str
    shape: tuple[int, ...]  # outermost first, as in NumPy
    values: Values
    gain: float = 1.0  # of a matrix: the size of its product with an input of size 1
    layer: int | None = None
    suffix: str = ".weight"

    @property
    def name(self) -> str:
        return ("" if self.layer is None else f"blk.{self.layer}.") + self.role + self.suffix

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) > 1


def tensors_of(layout: "ModelLayout", embedding_size: float = 1.0) -> Iterator[LayoutTensor]:
    """`embedding_size` is the root mean square of the embedding. What a layer adds to it is about 1."""
    width = layout.width
    embedding = _matrix(EMBEDDING, layout.vocabulary, width, gain=embedding_size * width**0.5)
    yield embedding
    for layer in range(layout.layers):
        delta_net = None if layout.has_full_attention(layer) else layout.delta_net
        mixer = _delta_net(width, delta_net) if delta_net else _attention(layout)
        for tensor in (_norm("attn_norm", width), *mixer, *_feed_forward(layout)):
            yield replace(tensor, layer=layer)
            if layout.traits.matrix_scales and tensor.values is Values.TERNARY:
                yield LayoutTensor(tensor.role, (1,), Values.NEAR_ONE, layer=layer, suffix=".scale")
    if layout.is_tied:
        # Without the signs, the likeliest next token would always be the last one again.
        yield LayoutTensor("output_norm", (width,), Values.SIGNS, _LOGIT_DEVIATION / embedding.gain)
    else:
        yield _norm("output_norm", width)
        yield _matrix("output", layout.vocabulary, width, gain=_LOGIT_DEVIATION)


def rotated_widths(layout: "ModelLayout") -> list[int]:
    """The row lengths for which a rotated model needs signs."""
    return sorted({tensor.shape[-1] for tensor in tensors_of(layout) if tensor.values is Values.TERNARY})


def _attention(layout: "ModelLayout") -> Iterator[LayoutTensor]:
    queries, keys = layout.heads * layout.head_width, layout.kv_heads * layout.head_width
    yield _matrix("attn_q", queries * (2 if layout.traits.gated_attention else 1), layout.width)
    yield _matrix("attn_k", keys, layout.width)
    yield _matrix("attn_v", keys, layout.width)
    yield _matrix("attn_output", layout.width, queries)
    if layout.traits.head_norms:
        yield _norm("attn_q_norm", layout.head_width)
        yield _norm("attn_k_norm", layout.head_width)
    if layout.traits.sub_norms:
        yield _norm("attn_sub_norm", queries)


def _delta_net(width: int, net: "DeltaNet") -> Iterator[LayoutTensor]:
    yield _matrix("attn_qkv", net.channels, width)
    yield _matrix("attn_gate", net.values, width)
    yield LayoutTensor("ssm_conv1d", (net.channels, net.convolution), Values.NORMAL)
    yield LayoutTensor("ssm_alpha", (net.value_heads, width), Values.NORMAL)
    yield LayoutTensor("ssm_beta", (net.value_heads, width), Values.NORMAL)
    yield LayoutTensor("ssm_a", (net.value_heads,), Values.DECAY_RATES, suffix="")
    yield LayoutTensor("ssm_dt", (net.value_heads,), Values.STEP_BIASES, suffix=".bias")
    yield _norm("ssm_norm", net.head_width)
    yield _matrix("ssm_out", width, net.values)


def _feed_forward(layout: "ModelLayout") -> Iterator[LayoutTensor]:
    width, hidden = layout.width, layout.feed_forward
    experts, ending = ((layout.experts,), "_exps") if layout.experts else ((), "")
    # A clamp that nothing reaches would go unchecked, so it lies two standard deviations out.
    gain = layout.swiglu_clamp / 2 if layout.swiglu_clamp else 1.0
    yield _norm(layout.traits.feed_forward_norm, width)
    if layout.experts:
        yield LayoutTensor("ffn_gate_inp", (layout.experts, width), Values.NORMAL)
    yield _matrix(f"ffn_gate{ending}", *experts, hidden, width, gain=gain)
    yield _matrix(f"ffn_up{ending}", *experts, hidden, width, gain=gain)
    yield _matrix(f"ffn_down{ending}", *experts, width, hidden, gain=gain**-2)
    if layout.traits.sub_norms:
        yield _norm("ffn_sub_norm", hidden)


def _matrix(role: str, *shape: int, gain: float = 1.0) -> LayoutTensor:
    return LayoutTensor(role, shape, Values.TERNARY, gain)


def _norm(role: str, width: int) -> LayoutTensor:
    return LayoutTensor(role, (width,), Values.NEAR_ONE)
