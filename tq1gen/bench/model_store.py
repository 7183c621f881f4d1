"""The folder of written models. All of them together can be larger than the disk, so old ones make room."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tq1gen.errors import InputError
from tq1gen.layouts.model_file import RandomModel

_PREFIX = "tq1gen-bench-"
_REVISION = 2  # raise it with any change to the files' contents, so that kept ones are not used
_MAX_SPLITS = 16
_MIN_SPLIT_BYTES = 256 << 20
# What is left free for everything else: a tenth of the disk, within these limits.
_SPARE_SHARE = 0.1
_MIN_SPARE_BYTES, _MAX_SPARE_BYTES = 1 << 30, 10 << 30


@dataclass(frozen=True, eq=False)
class StoredModel:
    model: RandomModel
    paths: tuple[Path, ...]  # llama.cpp is given the first, and finds the others

    @property
    def is_present(self) -> bool:
        return all(path.exists() for path in self.paths)

    def delete(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)


class ModelStore:
    def __init__(self, folder: Path) -> None:
        if "," in str(folder):
            raise InputError(f"{folder}: llama-bench splits a path at commas. Pass another --model-dir.")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def place(self, model: RandomModel, packing: bytes) -> StoredModel:
        """Names the files after their contents. `packing` is a sample of the build's blocks of the model's type."""
        digest = hashlib.sha256(f"{_REVISION} {model.layout.model_dump_json()} {model.has_tokenizer}".encode())
        digest.update(str(model.types[model.type_name]).encode() + packing)
        name = re.sub(r"[^\w-]", "_", f"{model.layout.name[:64]}-{model.type_name}", flags=re.ASCII)
        stem = f"{_PREFIX}{name}-{digest.hexdigest()[:8]}"
        splits = min(_MAX_SPLITS, model.size // max(_MIN_SPLIT_BYTES, *map(model.bytes_of, model.tensors)))
        endings = [f"-{number + 1:05}-of-{splits:05}" for number in range(splits)] if splits > 1 else [""]
        return StoredModel(model, tuple(self.folder / f"{stem}{ending}.gguf" for ending in endings))

    def provide(
        self, models: Sequence[StoredModel], write: Callable[[RandomModel, list[Path]], None]
    ) -> list[StoredModel]:
        """Makes as many of `models` present as there is room for, and returns those."""
        ready = [stored for stored in models if stored.is_present]
        for stored in models:
            if stored not in ready and self._make_room(stored.model.size, ready):
                partials = [path.with_suffix(f".{os.getpid()}.partial") for path in stored.paths]
                try:
                    write(stored.model, partials)
                    for partial, path in zip(partials, stored.paths, strict=True):
                        partial.replace(path)
                finally:
                    for partial in partials:
                        partial.unlink(missing_ok=True)
                ready.append(stored)
        return ready

    def _make_room(self, size: int, wanted: Sequence[StoredModel]) -> bool:
        """Deletes nothing unless that is enough."""
        kept = {path for stored in wanted for path in stored.paths}
        unwanted = sorted(set(self.folder.glob(f"{_PREFIX}*")) - kept, key=lambda path: path.stat().st_mtime)
        lacking = size - usable_bytes(self.folder)
        if lacking > sum(path.stat().st_size for path in unwanted):
            return False
        while lacking > 0:
            lacking -= unwanted[0].stat().st_size
            unwanted.pop(0).unlink()
        return True


def usable_bytes(folder: Path) -> int:
    disk = shutil.disk_usage(folder)
    return disk.free - min(max(int(disk.total * _SPARE_SHARE), _MIN_SPARE_BYTES), _MAX_SPARE_BYTES)


def scratch_folder(cleanup: ExitStack) -> Path:
    """A folder that `cleanup` deletes. If the run is killed before that, the next one does."""
    import platformdirs

    # Not under /tmp, which is often memory.
    parent = platformdirs.user_cache_path("tq1gen") / "bench-runs"
    parent.mkdir(parents=True, exist_ok=True)
    for lock in parent.glob("*/lock"):
        try:
            with FileLock(lock, blocking=False):
                shutil.rmtree(lock.parent, ignore_errors=True)
        except Timeout:
            continue  # that run is still going
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
    cleanup.enter_context(FileLock(folder / "lock"))
    return folder
