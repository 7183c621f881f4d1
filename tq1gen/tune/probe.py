"""What tune asks of a device. These functions run in a worker's process."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tq1gen.runner.device import Device
from tq1gen.runner.not_timed import Failed
from tq1gen.runner.op_graph import OpGraphs
from tq1gen.runner.ops import Op
from tq1gen.runner.pool import MATRIX_SCALE

# Rounding activations to eight bits leaves errors of about 0.6% of a typical result, and 4% in the worst of millions.
_TOLERANCE = 0.1
_SAMPLES = 3
_SAMPLE_SECONDS = 0.0015
_RUNS_BEFORE_REPLAY = 2

_memory = ExitStack()  # held as long as the process lives, so that the next candidate finds the weights in place


def loaded_capability(_: Device, library: Path) -> int:
    """That of the code which the driver has loaded from this build."""
    return int(ctypes.CDLL(str(library))._ZN12ggml_ternary11loaded_archEv())


def save_result(device: Device, op: Op, type_name: str, folder: Path) -> None:
    with ExitStack() as cleanup:
        graphs = OpGraphs(device.ggml, cleanup, device.handle, op, device.pool(type_name, MATRIX_SCALE), 0)
        np.save(_result_file(folder, op), graphs.output())


def time_products(
    device: Device,
    settings: Mapping[str, Sequence[int]],
    ops: Sequence[Op],
    type_name: str,
    rotate_bytes: int,
    results: Path,
) -> dict[Op, float]:
    """Microseconds for each product, which must equal the saved one. Those that use no trial tiles are left out."""
    process = ctypes.CDLL(None)
    for name, values in settings.items():
        getattr(process, f"ternary_trial_set_{name}")((ctypes.c_int * len(values))(*values), len(values))
    uses = ctypes.c_int.in_dll(process, "ternary_trial_uses")
    times = {}
    for op in ops:
        graphs = _graphs(device, op, type_name, rotate_bytes)
        uses.value = 0
        _compare(graphs.output(), _result_file(results, op), op)
        if uses.value:
            times[op] = _microseconds(graphs)
    return times


@cache
def _graphs(device: Device, op: Op, type_name: str, rotate_bytes: int) -> OpGraphs:
    return OpGraphs(device.ggml, _memory, device.handle, op, device.pool(type_name, MATRIX_SCALE), rotate_bytes)


def _result_file(folder: Path, op: Op) -> Path:
    return folder / f"{op.shape.replace('/', '-')}-{op.n}.npy"


@cache
def _expected(file: Path) -> tuple[NDArray[np.float32], float]:
    values = np.load(file)
    return values, _TOLERANCE * float(values.std())


def _compare(output: NDArray[np.float32], file: Path, op: Op) -> None:
    expected, tolerance = _expected(file)
    output -= expected
    if not max(output.max(), -output.min()) <= tolerance:  # NaN fails too
        raise Failed(f"{op.shape}:{op.n} differs from the CPU's result")


def _microseconds(graphs: OpGraphs) -> float:
    graph = graphs.graph(graphs.rotation_ops)  # a new one, since the backend replays what it has captured
    graphs.run(graph, _RUNS_BEFORE_REPLAY)
    runs = math.ceil(_SAMPLE_SECONDS / graphs.run(graph, 1))
    return min(graphs.run(graph, runs) for _ in range(_SAMPLES)) / (runs * graphs.rotation_ops) * 1e6
