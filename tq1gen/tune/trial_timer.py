"""Checks and times the products of one trial library, in a process that a bad candidate may crash."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tq1gen.build.folder import BuildFolder
from tq1gen.runner.ops import Op
from tq1gen.runner.worker import Worker
from tq1gen.tune import probe
from tq1gen.tune.candidates import Tiles
from tq1gen.tune.times import Times

_ROTATE_BYTES = 192 << 20  # more than any GPU's L2 cache, so that weights come from memory as they do in a model
_HANG_SECONDS = 30


@dataclass(frozen=True)
class Rig:
    """What all trials of a run share."""

    folder: BuildFolder
    type_name: str
    results: Path  # the CPU's, one file a product
    free_bytes: int
    cpu: bool = False

    def save_results(self, ops: Sequence[Op]) -> None:
        worker = Worker(self.folder, {}, cpu=True, timeout=600)
        try:
            for op in dict.fromkeys(ops):
                worker.call(probe.save_result, op, self.type_name, self.results)
        finally:
            worker.close()


class TrialTimer:
    def __init__(self, rig: Rig, library: Path, environment: Mapping[str, str], products: int) -> None:
        self._rig = rig
        self._rotate_bytes = min(_ROTATE_BYTES, rig.free_bytes // 2 // products)
        # LD_PRELOAD splits at spaces, so it gets only the name.
        folders = os.pathsep.join([str(library.parent), rig.folder.environment()["LD_LIBRARY_PATH"]])
        loading = {"LD_PRELOAD": library.name, "LD_LIBRARY_PATH": folders}
        self._worker = Worker(rig.folder, {**environment, **loading}, rig.cpu, _HANG_SECONDS)

    def time(self, tiles: Tiles, ops: Sequence[Op]) -> Times:
        """Raises NotTimed for a crash, a hang or a wrong result."""
        settings = {
            f"{kernel}_{key}": value if isinstance(value, tuple) else (value,)
            for kernel, section in tiles.items()
            for key, value in section
        }
        rig = self._rig
        return self._worker.call(probe.time_products, settings, ops, rig.type_name, self._rotate_bytes, rig.results)

    def close(self) -> None:
        self._worker.close()
