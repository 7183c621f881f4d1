"""Random values for a layout's tensors, of sizes that keep the activations near 1 through any number of layers."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tq1gen.layouts.tensors import LayoutTensor, Values
from tq1gen.runner.device import Device
from tq1gen.runner.ggml import WeightType
from tq1gen.runner.pool import quantize, ternary_weights

_DIGIT_VARIANCE = 2 / 3
_NORM_DEVIATION = 0.1
# The ranges from which Gated DeltaNet draws its initial values. Heads then remember from one token to a thousand.
_DECAY_RATES = (1, 16)
_STEPS = (1e-3, 1e-1)


@dataclass(frozen=True)
class TensorBytes:
    """Stands in for an array as gguf's own lazy tensors do, so that no large matrix is ever held in memory."""

    chunks: Iterable[NDArray[np.uint8]]
    nbytes: int

    def tofile(self, file: BinaryIO) -> None:
        file.writelines(chunk.data for chunk in self.chunks)


def independent_bytes(
    device: Device, tensor: LayoutTensor, weight_type: WeightType, weights_per_scale: int
) -> TensorBytes:
    random = _generator(tensor)
    if tensor.values is Values.TERNARY:
        values = ternary_weights(random, math.prod(tensor.shape), weight_type, _scale(tensor), weights_per_scale)
    else:
        values = _floats(random, tensor).astype(np.float32)
    blocks = quantize(device.ggml, weight_type, values.reshape(tensor.shape))
    return TensorBytes([blocks], blocks.size)


def pooled_bytes(device: Device, tensor: LayoutTensor, weight_type: WeightType) -> TensorBytes:
    """A ternary matrix that costs no more than copying it."""
    size = weight_type.bytes_of(math.prod(tensor.shape))
    first_block = int(_generator(tensor).integers(1 << 32))
    return TensorBytes(device.pool(weight_type.name, _scale(tensor)).chunks(size, first_block), size)


def _generator(tensor: LayoutTensor) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(tensor.name.encode()))


def _scale(tensor: LayoutTensor) -> float:
    return tensor.gain / math.sqrt(_DIGIT_VARIANCE * tensor.shape[-1])


def _floats(random: np.random.Generator, tensor: LayoutTensor) -> NDArray[np.float64]:
    match tensor.values:
        case Values.NEAR_ONE:
            return random.normal(1, _NORM_DEVIATION, tensor.shape)
        case Values.SIGNS:
            return random.choice([-tensor.gain, tensor.gain], tensor.shape)
        case Values.DECAY_RATES:
            return -random.uniform(*_DECAY_RATES, tensor.shape)
        case Values.STEP_BIASES:
            steps = np.exp(random.uniform(*np.log(_STEPS), size=tensor.shape))
            return np.log(np.expm1(steps))  # the model takes their softplus
        case _:
            return random.normal(0, tensor.gain / math.sqrt(tensor.shape[-1]), tensor.shape)
