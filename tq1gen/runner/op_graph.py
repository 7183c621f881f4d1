"""A ggml graph that repeats one op under the conditions it meets in a model: cold weights and warm activations."""

import ctypes
import itertools
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tq1gen.runner import ggml as api
from tq1gen.runner.not_timed import Failed, Skipped
from tq1gen.runner.ops import Op
from tq1gen.runner.pool import Pool
from tq1gen.runner.routing import expert_rotation

_MAX_ROTATION_OPS = 4096
_TENSORS_PER_OP = 4
_INPUT_ADDRESSES = 16
_CHECKED_OUTPUT_BYTES = 4 << 20
_NAN_BYTE = 0xFF


def supports(ggml: ctypes.CDLL, device: int, op: Op, weight_type: api.WeightType) -> bool:
    with ExitStack() as cleanup:
        context = _new_context(ggml, cleanup, _TENSORS_PER_OP)
        weights = _new_weights(ggml, context, op, weight_type)
        _, output = _new_product(ggml, context, op, weights, _new_ids(ggml, context, op))
        return bool(ggml.ggml_backend_dev_supports_op(device, output))


class OpGraphs:
    """The device memory for one op and type, and graphs over it. `cleanup` frees them."""

    def __init__(self, ggml: ctypes.CDLL, cleanup: ExitStack, device: int, op: Op, pool: Pool, rotate: int) -> None:
        self._ggml, self._cleanup, self._op = ggml, cleanup, op
        # A backend of its own: the CUDA backend knows a captured graph by addresses and strides, which can recur
        # with another type.
        self._backend = ggml.ggml_backend_dev_init(device, None)
        if not self._backend:
            raise Failed("the device could not be initialized")
        cleanup.callback(ggml.ggml_backend_free, self._backend)

        routings = expert_rotation(op.experts, op.n) if op.experts else []
        copy_bytes = pool.type.bytes_of(op.m * op.k * (op.experts.total if op.experts else 1))
        copies = max(1, min(math.ceil(rotate / copy_bytes), _MAX_ROTATION_OPS // max(1, len(routings))))
        self.read_bytes = pool.type.bytes_of(op.m * op.k * (len(np.unique(routings[0])) if routings else 1))
        self.rotated_bytes = copies * copy_bytes
        weights = self._allocate_weights(pool, copies)
        self._rotation = list(itertools.product(self._allocate_ids(routings) or [None], weights))
        self._allocate_activations()

    @property
    def rotation_ops(self) -> int:
        """How many ops it takes to read all the weights."""
        return len(self._rotation)

    def graph(self, ops: int) -> int:
        ggml = self._ggml
        size = ops * _TENSORS_PER_OP
        context = _new_context(ggml, self._cleanup, size, ggml.ggml_graph_overhead_custom(size, False))
        graph: int = ggml.ggml_new_graph_custom(context, size, False)
        for index, (ids, weights) in zip(range(ops), itertools.cycle(self._rotation)):
            activations, output = _new_product(ggml, context, self._op, weights, ids)
            # Neighbours overlap, so that they stay in the cache, but share neither a tensor nor an address, so that
            # no backend can fuse them or quantize their input once.
            self._place(activations, self._inputs, index % _INPUT_ADDRESSES * self._alignment)
            self._place(output, self._outputs, 0)
            ggml.ggml_build_forward_expand(graph, output)
        return graph

    def run(self, graph: int, times: int) -> float:
        """Seconds for `times` runs, queued back to back so that the host's share overlaps the device's."""
        start = time.perf_counter()
        for _ in range(times):
            if (status := self._ggml.ggml_backend_graph_compute_async(self._backend, graph)) != api.STATUS_SUCCESS:
                raise Failed(f"computing the graph gave ggml_status {status}")
        self._ggml.ggml_backend_synchronize(self._backend)
        return time.perf_counter() - start

    def output(self) -> NDArray[np.float32]:
        """Computes the first op of the rotation. Whatever no kernel writes is NaN."""
        self._ggml.ggml_backend_buffer_clear(self._outputs, _NAN_BYTE)
        self.run(self.graph(1), 1)
        values = np.empty(self._ggml.ggml_nbytes(self._output), dtype=np.uint8)
        self._ggml.ggml_backend_tensor_get(self._output, values.ctypes.data, 0, values.size)
        return values.view(np.float32)

    def check_output(self) -> None:
        """A kernel that writes nothing is fast. The output began as NaN, so its end shows that."""
        size = self._ggml.ggml_nbytes(self._output)
        tail = np.empty(min(size, _CHECKED_OUTPUT_BYTES), dtype=np.uint8)
        self._ggml.ggml_backend_tensor_get(self._output, tail.ctypes.data, size - tail.size, tail.size)
        if not np.isfinite(tail.view(np.float32)).all():
            raise Failed("part of the output is unwritten or not finite")

    def _allocate_weights(self, pool: Pool, copies: int) -> list[int]:
        ggml = self._ggml
        context = _new_context(ggml, self._cleanup, copies)
        first, *others = [_new_weights(ggml, context, self._op, pool.type) for _ in range(copies)]
        self._own(ggml.ggml_backend_alloc_ctx_tensors(context, self._backend), api.BUFFER_USAGE_WEIGHTS)
        self._upload(first, pool.chunks(ggml.ggml_nbytes(first)))
        for other in others:
            ggml.ggml_backend_tensor_copy(first, other)
        return [first, *others]

    def _allocate_ids(self, routings: list[NDArray[np.int32]]) -> list[int | None]:
        if not routings:
            return []
        context = _new_context(self._ggml, self._cleanup, len(routings))
        tensors = [_new_ids(self._ggml, context, self._op) for _ in routings]
        self._own(self._ggml.ggml_backend_alloc_ctx_tensors(context, self._backend), api.BUFFER_USAGE_COMPUTE)
        for tensor, routing in zip(tensors, routings, strict=True):
            self._upload(tensor, [np.ascontiguousarray(routing)])
        return tensors

    def _allocate_activations(self) -> None:
        ggml = self._ggml
        context = _new_context(ggml, self._cleanup, _TENSORS_PER_OP)
        ids, weights = self._rotation[0]
        activations, self._output = _new_product(ggml, context, self._op, weights, ids)
        self._outputs = self._new_compute_buffer(ggml.ggml_nbytes(self._output))
        ggml.ggml_backend_buffer_clear(self._outputs, _NAN_BYTE)
        self._place(self._output, self._outputs, 0)

        self._alignment: int = ggml.ggml_backend_get_alignment(self._backend)
        size = ggml.ggml_nbytes(activations) + _INPUT_ADDRESSES * self._alignment
        self._inputs = self._new_compute_buffer(size)
        values = np.random.default_rng(0).random(size // np.float32().itemsize, dtype=np.float32)
        values -= 0.5
        whole = ggml.ggml_new_tensor_3d(context, api.TYPE_F32, values.size, 1, 1)
        self._place(whole, self._inputs, 0)
        self._upload(whole, [values])

    def _new_compute_buffer(self, size: int) -> int:
        return self._own(self._ggml.ggml_backend_alloc_buffer(self._backend, size), api.BUFFER_USAGE_COMPUTE)

    def _own(self, buffer: int | None, usage: int) -> int:
        if not buffer:
            raise Skipped("does not fit the device's memory")
        self._cleanup.callback(self._ggml.ggml_backend_buffer_free, buffer)
        self._ggml.ggml_backend_buffer_set_usage(buffer, usage)
        return buffer

    def _place(self, tensor: int, buffer: int, offset: int) -> None:
        self._ggml.ggml_backend_tensor_alloc(buffer, tensor, self._ggml.ggml_backend_buffer_get_base(buffer) + offset)

    def _upload(self, tensor: int | None, chunks: Iterable[NDArray[Any]]) -> None:
        offset = 0
        for chunk in chunks:
            self._ggml.ggml_backend_tensor_set(tensor, chunk.ctypes.data, offset, chunk.nbytes)
            offset += chunk.nbytes


def _new_context(ggml: ctypes.CDLL, cleanup: ExitStack, tensors: int, extra_bytes: int = 0) -> int:
    context: int = ggml.ggml_init(api.InitParams(tensors * ggml.ggml_tensor_overhead() + extra_bytes, None, True))
    cleanup.callback(ggml.ggml_free, context)
    return context


def _new_weights(ggml: ctypes.CDLL, context: int, op: Op, weight_type: api.WeightType) -> int:
    return int(ggml.ggml_new_tensor_3d(context, weight_type.id, op.k, op.m, op.experts.total if op.experts else 1))


def _new_ids(ggml: ctypes.CDLL, context: int, op: Op) -> int | None:
    return int(ggml.ggml_new_tensor_3d(context, api.TYPE_I32, op.experts.used, op.n, 1)) if op.experts else None


def _new_product(ggml: ctypes.CDLL, context: int, op: Op, weights: int, ids: int | None) -> tuple[int, int]:
    """New activations, and their product with `weights`."""
    if op.experts:
        inputs_per_token = op.experts.used if op.experts.down else 1
        activations = ggml.ggml_new_tensor_3d(context, api.TYPE_F32, op.k, inputs_per_token, op.n)
        return activations, ggml.ggml_mul_mat_id(context, weights, activations, ids)
    activations = ggml.ggml_new_tensor_3d(context, api.TYPE_F32, op.k, op.n, 1)
    return activations, ggml.ggml_mul_mat(context, weights, activations)
