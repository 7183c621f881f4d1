"""Small GGUF files, written by the gguf package."""

import gguf
import numpy as np

from tq1gen.codec.blocks import pack, unpack
from tq1gen.inspect.block_types import block_types, type_of
from tq1gen.inspect.model import read_model
from tq1gen.inspect.upstream import load_upstream
from tq1gen.spec import load_format
from tq1gen.spec.catalog import shipped
from tq1gen.spec.format import Format

UPSTREAM = load_upstream()
FORMATS = {name: load_format(name) for name in shipped(Format)}
I2_S, OLDER_Q2_0 = 36, 42


def packed(name, values, scales, type_id=None):
    """A tensor in a shipped format. Each of the scales covers an equal share of the values."""
    block_format, values = FORMATS[name], np.asarray(values, np.int8)
    blocks = values.reshape(-1, block_format.weights)
    data = pack(block_format, blocks, np.repeat(np.float16(scales), len(blocks) // np.size(scales)))
    return type_id or type_of(block_format, UPSTREAM).id, values.shape, data


def i2_s(values, scale):
    digits = (np.asarray(values) + 1).reshape(-1, 4, 32)
    data = digits[:, 0] << 6 | digits[:, 1] << 4 | digits[:, 2] << 2 | digits[:, 3]
    return I2_S, np.shape(values), data.astype(np.uint8).tobytes() + np.float32(scale).tobytes() + bytes(28)


def floats(array):
    return gguf.GGMLQuantizationType["F16" if array.dtype == np.float16 else "F32"], array.shape, array


def write_gguf(path, tensors, architecture="llama", metadata=None, alignment=None, **writer_options):
    """`tensors` gives (type id, shape, bytes) by name."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in (metadata or {}).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, (type_id, shape, data) in tensors.items():
        writer.add_tensor(name, np.frombuffer(bytes(data), np.int8), raw_shape=shape, raw_dtype=type_id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_tensors(path):
    """(type, contents) by name: the weights of a shipped format, or else the bytes."""
    tensors = {}
    for tensor in read_model(path, block_types(UPSTREAM, [])).tensors:
        contents = np.fromfile(tensor.file, np.uint8, tensor.bytes, offset=tensor.start)
        if block_format := FORMATS.get(tensor.type_name.lower()):
            contents = unpack(block_format, contents.reshape(-1, block_format.block_bytes)).weights().ravel()
        tensors[tensor.name] = tensor.type_name, contents
    return tensors
