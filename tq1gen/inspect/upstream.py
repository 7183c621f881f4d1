"""What llama.cpp does without the series, as specs/upstream/ describes it."""

import re
from functools import cache

from pydantic import NonNegativeInt, PositiveInt

from tq1gen.resources import SPECS
from tq1gen.spec.base import Spec
from tq1gen.spec.reader import read_spec


class BlockType(Spec):
    name: str
    id: NonNegativeInt
    weights: PositiveInt
    bytes: PositiveInt
    trailer: NonNegativeInt = 0  # bytes after a tensor's last block
    fork: str | None = None  # who defines the type, if llama.cpp does not
    # A type that no series adds is read by `convert`, as this shipped format or with this reader.
    read_as: str | None = None


class CudaSupport(Spec):
    mul_mat: frozenset[str]
    get_rows: frozenset[str]
    get_rows_if_multiple_of: dict[str, PositiveInt]

    def can_get_rows(self, type_name: str, row: int) -> bool:
        multiple = self.get_rows_if_multiple_of.get(type_name)
        return row % multiple == 0 if multiple else type_name in self.get_rows


class Upstream(Spec):
    types: tuple[BlockType, ...]
    fork_types: tuple[BlockType, ...]
    older_layouts: tuple[BlockType, ...]
    cuda: CudaSupport
    input_tensors: frozenset[str]
    lookup_tensors: frozenset[str]
    scaled_tensors: frozenset[str]
    multiply_by_input_embedding: frozenset[str]
    rotation_prefix: str
    unquantized_tensors: frozenset[str]
    series_architectures: dict[str, str]
    architectures: frozenset[str]


def tensor_pattern(name: str) -> str:
    """A tensor's name as llama-arch.cpp and `Upstream` have it."""
    return re.sub(r"\.\d+\.", ".%d.", name).removesuffix(".weight")


@cache
def load_upstream() -> Upstream:
    return read_spec(Upstream, SPECS / "upstream" / "llama-cpp.yaml")
