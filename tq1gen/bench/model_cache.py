"""The folder of written models. All of them together can be larger than the disk, so old ones make room."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tq1gen.bench.model_file import FILE_PREFIX, ModelFile
from tq1gen.errors import InputError

_SPARE_BYTES = 1 << 30  # left free for everything else on the disk


@dataclass(frozen=True)
class ModelCache:
    chosen_folder: Path | None

    @cached_property
    def folder(self) -> Path:
        if self.chosen_folder:
            return self.chosen_folder
        import platformdirs

        return platformdirs.user_cache_path("tq1gen") / "bench-models"

    def create(self) -> None:
        if "," in str(self.folder):
            raise InputError(f"{self.folder}: llama-bench splits a path at commas. Pass another --model-dir.")
        self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, model: ModelFile) -> Path:
        return self.folder / model.name

    def provide(self, models: Sequence[ModelFile]) -> list[ModelFile]:
        """Makes as many of `models` present as there is room for, writing them at the same time, and returns those."""
        present = [model for model in models if self.path(model).exists()]
        wanted = {self.path(model) for model in present}
        unwanted = sorted(set(self.folder.glob(f"{FILE_PREFIX}*")) - wanted, key=lambda path: path.stat().st_mtime)
        free = shutil.disk_usage(self.folder).free - _SPARE_BYTES
        to_write = []
        for model in models:
            if model not in present and model.size <= free + sum(path.stat().st_size for path in unwanted):
                while model.size > free:
                    free += unwanted[0].stat().st_size
                    unwanted.pop(0).unlink()
                free -= model.size
                to_write.append(model)
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._write, to_write))
        return present + to_write

    def _write(self, model: ModelFile) -> None:
        path = self.path(model)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        try:
            model.write(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
