"""What earlier runs have left in the cache. A run that finds everything here imports no other stage."""

import hashlib
import json
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from tq1gen.resources import SPECS, TEMPLATES

_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class ModelMemo:
    """What inspecting a model found. That takes longer than a start may, so it is done once."""

    first_file: str  # llama.cpp takes a split model only by that
    formats: list[str]  # those that the default series lacks


@dataclass(frozen=True)
class ServerMemo:
    """Written when a build is complete, and removed before anything in its folder changes."""

    program: str
    formats: list[str]


class Memo[Content: (ModelMemo, ServerMemo)]:
    """A small file whose content counts only for the tq1gen that wrote it."""

    def __init__(self, kind: type[Content], path: Path) -> None:
        self._kind: type[Content] = kind
        self._path = path

    def read(self) -> Content | None:
        try:
            keys = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return self._kind(**keys["content"]) if keys.get("tq1gen") == installation_digest() else None

    def write(self, content: Content) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=self._path.parent, encoding="utf-8", delete=False) as file:
            json.dump({"tq1gen": installation_digest(), "content": asdict(content)}, file)
        Path(file.name).replace(self._path)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def model_memo(model: Path) -> Memo[ModelMemo]:
    return Memo(ModelMemo, _root() / "models" / f"{_digest(_identity(model.absolute()))}.json")


def server_folder(backend: str, gpus: Sequence[str], definitions: Sequence[str]) -> Path:
    """One for each kind of machine, since several may share a home folder and the build uses all that its own has."""
    return _root() / f"{backend}-{_digest([gpus, _cpu_features(), definitions])}"


def server_memo(folder: Path) -> Memo[ServerMemo]:
    return Memo(ServerMemo, folder / "server.json")


@cache
def installation_digest() -> str:
    """Changes with an upgrade, and with an edit to a checkout of tq1gen, whose version stays the same."""
    files = [*_PACKAGE.rglob("*.py"), *SPECS.rglob("*"), *TEMPLATES.rglob("*")]
    return _digest([_identity(file) for file in sorted(files)])


def _root() -> Path:
    return platformdirs.user_cache_path("tq1gen") / "serve"


def _identity(file: Path) -> list[Any]:
    status = file.stat()
    return [str(file), status.st_size, status.st_mtime_ns, status.st_ino]


def _cpu_features() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
            return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except FileNotFoundError:
        return f"{platform.machine()} {platform.processor()}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
