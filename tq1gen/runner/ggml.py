"""ggml's public C API, loaded from a build's shared libraries. Every ggml object is an opaque pointer."""

import ctypes
import math
import struct
import tempfile
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tq1gen import host
from tq1gen.spec.format import MAX_WEIGHTS, NUMBER_LIMIT

# Values of the enums in ggml.h and ggml-backend.h.
TYPE_F32 = 0
TYPE_I32 = 26
STATUS_SUCCESS = 0
DEVICE_TYPE_CPU = 0
DEVICE_TYPE_GPU = 1
DEVICE_TYPE_IGPU = 2
BUFFER_USAGE_WEIGHTS = 1
BUFFER_USAGE_COMPUTE = 2

_PROBE_WEIGHTS = math.lcm(*range(32, MAX_WEIGHTS + 1, 32))  # a whole number of blocks of any type


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class _GgufInitParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


_LogCallback = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)

# The result type, then the argument types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_backend_alloc_buffer": (c_void_p, c_void_p, c_size_t),
    "ggml_backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "ggml_backend_buffer_clear": (None, c_void_p, c_uint8),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_buffer_get_base": (c_void_p, c_void_p),
    "ggml_backend_buffer_set_usage": (None, c_void_p, c_int),
    "ggml_backend_dev_by_type": (c_void_p, c_int),
    "ggml_backend_dev_description": (c_char_p, c_void_p),
    "ggml_backend_dev_init": (c_void_p, c_void_p, c_char_p),
    "ggml_backend_dev_memory": (None, c_void_p, POINTER(c_size_t), POINTER(c_size_t)),
    "ggml_backend_dev_name": (c_char_p, c_void_p),
    "ggml_backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "ggml_backend_free": (None, c_void_p),
    "ggml_backend_get_alignment": (c_size_t, c_void_p),
    "ggml_backend_graph_compute_async": (c_int, c_void_p, c_void_p),
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_backend_synchronize": (None, c_void_p),
    "ggml_backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "ggml_backend_tensor_copy": (None, c_void_p, c_void_p),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_blck_size": (c_int64, c_int),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_commit": (c_char_p,),
    "ggml_free": (None, c_void_p),
    "ggml_graph_overhead_custom": (c_size_t, c_size_t, c_bool),
    "ggml_init": (c_void_p, InitParams),
    "ggml_log_set": (None, c_void_p, c_void_p),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_mul_mat_id": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_new_graph_custom": (c_void_p, c_void_p, c_size_t, c_bool),
    "ggml_new_tensor_3d": (c_void_p, c_void_p, c_int, c_int64, c_int64, c_int64),
    "ggml_quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "ggml_tensor_overhead": (c_size_t,),
    "ggml_type_name": (c_char_p, c_int),
    "ggml_type_size": (c_size_t, c_int),
    "gguf_free": (None, c_void_p),
    "gguf_init_from_file": (c_void_p, c_char_p, _GgufInitParams),
}


@dataclass(frozen=True)
class WeightType:
    """A ggml type as one build defines it."""

    name: str
    id: int
    block_weights: int
    block_bytes: int

    def bytes_of(self, weights: int) -> int:
        return weights // self.block_weights * self.block_bytes


def load_ggml(library: Path) -> ctypes.CDLL:
    """libggml with its backends. A process can hold one build only, as the libraries' names are the same in all."""
    # Global, so that a library in LD_PRELOAD can call into ggml as it could in a llama.cpp program.
    # winmode=0 makes Windows look on PATH, where the GPU's runtime is.
    load = partial(ctypes.CDLL, mode=ctypes.RTLD_GLOBAL, winmode=0)
    ggml = load(str(library))
    # Windows finds a function only in the library that defines it.
    base = load(str(host.SYSTEM.find_library(library.parent, "ggml-base") or library))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(ggml if hasattr(ggml, name) else base, name)
        setattr(ggml, name, function)
        function.restype, function.argtypes = result, arguments
    ggml.ggml_backend_load_all_from_path(bytes(library.parent))
    return ggml


def weight_types(ggml: ctypes.CDLL) -> dict[str, WeightType]:
    """The build's types by their lower-case names.

    The API does not export GGML_TYPE_COUNT, and ggml_type_name reads out of bounds beyond it. The GGUF reader
    does check an id, so it is shown a header for each.
    """
    types = {}
    silence = _LogCallback(lambda *_: None)
    ggml.ggml_log_set(silence, None)
    try:
        with tempfile.NamedTemporaryFile(buffering=0, delete_on_close=False) as file:  # or Windows locks it
            for type_id in range(NUMBER_LIMIT):
                file.seek(0)
                file.write(_one_tensor_header(type_id))
                if context := ggml.gguf_init_from_file(bytes(Path(file.name)), _GgufInitParams(no_alloc=True)):
                    ggml.gguf_free(context)
                    name = ggml.ggml_type_name(type_id).decode().lower()
                    types[name] = WeightType(name, type_id, ggml.ggml_blck_size(type_id), ggml.ggml_type_size(type_id))
    finally:
        ggml.ggml_log_set(None, None)
    return types


def _one_tensor_header(type_id: int) -> bytes:
    counts = struct.pack("=4sIQQ", b"GGUF", 3, 1, 0)  # magic, version, tensors, keys
    tensor = struct.pack("=Q1sIQIQ", 1, b"w", 1, _PROBE_WEIGHTS, type_id, 0)  # name, shape, type, offset
    return (counts + tensor).ljust(64, b"\0")
