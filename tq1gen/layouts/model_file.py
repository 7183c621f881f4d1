"""A layout in one type, as a GGUF.

The functions that take a device run in a worker, as in `worker.call(write_model, layout, "tq1_0", path)`. They raise
NotTimed if the build lacks a type, or its blocks do not fit the rows.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import gguf
import numpy as np

from tq1gen.layouts.metadata import add_hyperparameters, add_tokenizer
from tq1gen.layouts.spec import ModelLayout
from tq1gen.layouts.tensors import EMBEDDING, LayoutTensor, Values, tensors_of
from tq1gen.layouts.weights import TensorBytes, independent_bytes, pooled_bytes
from tq1gen.runner.device import Device
from tq1gen.runner.ggml import WeightType
from tq1gen.runner.not_timed import Skipped, Unsupported
from tq1gen.runner.ops import Experts, Op

# Up to this size every weight is drawn by itself, which takes seconds. A larger model repeats a pool of blocks.
_MAX_INDEPENDENT_WEIGHTS = 1 << 28
# Random attention averages over the tokens, so in a deep model they would all come to look alike and go to the same
# few experts. An embedding far larger than what the layers add keeps them apart. In a small model it would hide errors.
_LARGE_MODEL_EMBEDDING = 26.0
_FLOAT_TYPE = "f32"


@dataclass(frozen=True)
class RandomModel:
    layout: ModelLayout
    type_name: str
    types: Mapping[str, WeightType]  # those that the build defines
    has_tokenizer: bool = True  # llama-bench needs none, and a large one takes a second to write

    @cached_property
    def is_small(self) -> bool:
        return sum(math.prod(tensor.shape) for tensor in tensors_of(self.layout)) <= _MAX_INDEPENDENT_WEIGHTS

    @cached_property
    def tensors(self) -> list[LayoutTensor]:
        return list(tensors_of(self.layout, 1.0 if self.is_small else _LARGE_MODEL_EMBEDDING))

    @cached_property
    def size(self) -> int:
        """The tensors' bytes, without the header's few megabytes. Raises NotTimed if the types cannot hold them."""
        return sum(map(self.bytes_of, self.tensors))

    @property
    def products(self) -> set[Op]:
        """The ops on matrices of the file's type that generating a token takes."""
        experts = Experts(self.layout.experts_used, self.layout.experts)
        return {
            Op(tensor.shape[-2], tensor.shape[-1], 1, experts if len(tensor.shape) == 3 else None)
            for tensor in self.tensors
            if tensor.values is Values.TERNARY
            and self.type_of(tensor).name == self.type_name
            and (tensor.role != EMBEDDING or self.layout.is_tied)
        }

    def type_of(self, tensor: LayoutTensor) -> WeightType:
        name = self.type_name if tensor.values is Values.TERNARY else _FLOAT_TYPE
        if tensor.is_matrix:
            name = self.layout.tensor_types.get(tensor.role, name)
        if name not in self.types:
            raise Unsupported(f"the build does not define {name.upper()}")
        return self.types[name]

    def bytes_of(self, tensor: LayoutTensor) -> int:
        weight_type, row = self.type_of(tensor), tensor.shape[-1]
        if row % weight_type.block_weights:
            raise Skipped(f"a row of {row} is not a whole number of blocks of {weight_type.block_weights}")
        return weight_type.bytes_of(math.prod(tensor.shape))


def write_model(device: Device, layout: ModelLayout, type_name: str, path: Path) -> None:
    """One file, with a tokenizer. A small model has the same weights in every type that can hold them."""
    write_splits(device, RandomModel(layout, type_name, device.types), [path])


def write_splits(device: Device, model: RandomModel, paths: Sequence[Path]) -> None:
    """Several files are written at the same time, whereas the kernel lets only one thread write to each."""
    ends = list(itertools.accumulate(map(model.bytes_of, model.tensors)))
    splits: list[dict[LayoutTensor, TensorBytes]] = [{} for _ in paths]
    for tensor, end in zip(model.tensors, ends, strict=True):
        splits[(end - 1) * len(paths) // model.size][tensor] = _contents(device, model, tensor)

    def write(number: int) -> None:
        writer = gguf.GGUFWriter(paths[number], model.layout.architecture)
        if number == 0:
            add_hyperparameters(writer, model.layout)
            if model.has_tokenizer:
                add_tokenizer(writer, model.layout.vocabulary)
            else:
                writer.add_tokenizer_model("none")
        if len(paths) > 1:
            writer.add_uint16(gguf.Keys.Split.LLM_KV_SPLIT_NO, number)
            writer.add_uint16(gguf.Keys.Split.LLM_KV_SPLIT_COUNT, len(paths))
            writer.add_int32(gguf.Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT, len(model.tensors))
        _write_tensors(writer, model, splits[number])

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(len(paths))))


def _contents(device: Device, model: RandomModel, tensor: LayoutTensor) -> TensorBytes:
    if tensor.values is Values.TERNARY and not model.is_small:
        return pooled_bytes(device, tensor, model.type_of(tensor))
    return independent_bytes(device, tensor, model.type_of(tensor), model.layout.weights_per_scale)


def _write_tensors(writer: gguf.GGUFWriter, model: RandomModel, tensors: Mapping[LayoutTensor, TensorBytes]) -> None:
    for tensor, contents in tensors.items():
        # A bare id with a shape in weights, as the gguf package may not know the type.
        type_id = cast(gguf.GGMLQuantizationType, model.type_of(tensor).id)
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), contents.nbytes, type_id)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for contents in tensors.values():
            writer.write_tensor_data(cast(Any, contents))
    finally:
        writer.close()
