"""One device of one build, in this process: what it is, what it supports, and how long an op takes on it."""

import ctypes
import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tq1gen.errors import InputError
from tq1gen.runner import ggml as api
from tq1gen.runner.not_timed import Skipped, Unsupported
from tq1gen.runner.op_graph import OpGraphs, supports
from tq1gen.runner.ops import Op
from tq1gen.runner.pool import MATRIX_SCALE, Pool, quantize_pool

_SAMPLES = 7
_SAMPLE_SECONDS = 0.006  # the wait at the end of a sample takes microseconds
_GRAPH_SECONDS = 0.002  # so does the gap between two graphs
# The CUDA backend runs a graph directly the first time and captures it the second; replays start with the third.
_RUNS_BEFORE_REPLAY = 2


@dataclass(frozen=True)
class DeviceDescription:
    name: str  # what llama.cpp's --device takes
    model: str
    free_bytes: int
    commit: str
    types: dict[str, api.WeightType]


@dataclass(frozen=True)
class OpSamples:
    microseconds: list[float]
    read_bytes: int
    rotated_bytes: int


class Device:
    """The build's first GPU, or its CPU on request."""

    def __init__(self, library: Path, cpu: bool) -> None:
        try:
            self.ggml = api.load_ggml(library)
        except (OSError, AttributeError) as error:
            raise InputError(f"{library} cannot be loaded: {error}") from error
        kinds = [api.DEVICE_TYPE_CPU] if cpu else [api.DEVICE_TYPE_GPU, api.DEVICE_TYPE_IGPU]
        self.handle: int = next(filter(None, map(self.ggml.ggml_backend_dev_by_type, kinds)), 0)
        if not self.handle:
            remedy = "It lacks the CPU backend." if cpu else "Run it on a machine with one, or pass --cpu."
            raise InputError(f"The build in {library.parent} finds no {'CPU' if cpu else 'GPU'}. {remedy}")
        self.types = api.weight_types(self.ggml)
        self._pools: dict[tuple[str, float], Pool] = {}

    def describe(self) -> DeviceDescription:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.ggml.ggml_backend_dev_memory(self.handle, free, total)
        return DeviceDescription(
            name=self.ggml.ggml_backend_dev_name(self.handle).decode(),
            model=self.ggml.ggml_backend_dev_description(self.handle).decode().strip(),
            free_bytes=free.value,
            commit=self.ggml.ggml_commit().decode(),
            types=self.types,
        )

    def pool(self, type_name: str, scale: float) -> Pool:
        if (type_name, scale) not in self._pools:
            self._pools[type_name, scale] = quantize_pool(self.ggml, self.types[type_name], scale)
        return self._pools[type_name, scale]

    def require_support(self, ops: Iterable[Op], type_name: str) -> None:
        weight_type = self.types.get(type_name)
        if weight_type is None:
            raise Unsupported("the build does not define this type")
        for op in ops:
            if op.k % weight_type.block_weights:
                raise Skipped(f"a row of {op.k} is not a whole number of blocks of {weight_type.block_weights}")
            if not supports(self.ggml, self.handle, op, weight_type):
                raise Unsupported(f"the device has no {'MUL_MAT_ID' if op.experts else 'MUL_MAT'} for this type")

    def time_op(self, op: Op, type_name: str, rotate_bytes: int) -> OpSamples:
        self.require_support([op], type_name)
        with ExitStack() as cleanup:
            graphs = OpGraphs(self.ggml, cleanup, self.handle, op, self.pool(type_name, MATRIX_SCALE), rotate_bytes)
            rotation_seconds = _settled_seconds(graphs, graphs.graph(1)) * graphs.rotation_ops
            ops = math.ceil(_GRAPH_SECONDS / rotation_seconds) * graphs.rotation_ops
            graph = graphs.graph(ops)
            runs = math.ceil(_SAMPLE_SECONDS / _settled_seconds(graphs, graph))
            microseconds = [graphs.run(graph, runs) / (runs * ops) * 1e6 for _ in range(_SAMPLES)]
            graphs.check_output()
            return OpSamples(microseconds, graphs.read_bytes, graphs.rotated_bytes)


def _settled_seconds(graphs: OpGraphs, graph: int) -> float:
    graphs.run(graph, _RUNS_BEFORE_REPLAY)
    return graphs.run(graph, 1)
