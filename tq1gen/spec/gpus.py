"""The GPUs that llama.cpp serves, and how much a multiprocessor of each holds."""

from functools import cache

from pydantic import PositiveInt

from tq1gen.resources import SPECS
from tq1gen.spec.base import Spec
from tq1gen.spec.reader import read_spec


class Limits(Spec):
    """Of one multiprocessor, with shared memory in KiB. A limit that is left out is not checked."""

    block_memory: PositiveInt
    memory: PositiveInt | None = None
    registers: PositiveInt | None = None
    threads: PositiveInt | None = None


class Gpu(Spec):
    capability: PositiveInt | None = None
    tables: tuple[str, ...]
    mma: bool
    limits: Limits


class _Gpus(Spec):
    gpus: tuple[Gpu, ...]


def gpus_of_table(table: str) -> list[Gpu]:
    return [gpu for gpu in _known() if table in gpu.tables]


def gpus_between(first: int, last: int) -> list[Gpu]:
    """An unknown compute capability is taken to be like the one before it."""
    before = [gpu for gpu in _known() if gpu.capability and gpu.capability <= first] or [_known()[0]]
    others = [gpu for gpu in _known() if first < (gpu.capability or 0) <= last]
    return [before[-1].model_copy(update={"capability": first}), *others]


@cache
def _known() -> tuple[Gpu, ...]:
    return read_spec(_Gpus, SPECS / "upstream/gpus.yaml").gpus
