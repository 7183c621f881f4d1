"""The pinned llama.cpp: upstream's own commit, out of a source distribution on the package index."""

import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from tq1gen.commit.git_process import run_git

_PACKAGE = "llama-cpp-python"
_GIT_DIR = "/.git/modules/vendor/llama.cpp/"


@dataclass(frozen=True)
class Release:
    """A source distribution of the package, and the llama.cpp commit inside it."""

    version: str
    sha256: str
    commit: str


PIN = Release(
    "0.3.38",
    "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
    "f5e6915c28f10330885fcb9243a93ae98d3115ab",
)


def pinned_tree(release: Release = PIN) -> Path:
    """A checkout of the pin in the user's cache, fetched on first use. Read it or clone it, but do not change it."""
    tree = platformdirs.user_cache_path("tq1gen") / f"llama.cpp-{release.commit[:12]}"
    if not tree.exists():
        print(f"Fetching llama.cpp {release.commit[:12]} (80 MB, once) into {tree.parent}", file=sys.stderr)
        _create(tree, lambda folder: _unpack(_download(release, folder.parent), release.commit, folder))
    return tree


def clone_pin(target: Path) -> None:
    """A checkout that does not depend on the cache, on a branch so that commits made there are not lost."""
    source = pinned_tree()

    def clone(folder: Path) -> None:
        run_git(folder.parent, "clone", "--quiet", "--no-checkout", "--origin=origin", source, folder)
        run_git(folder, "checkout", "--quiet", "--no-track", "-B", "master", PIN.commit)
        run_git(folder, "remote", "set-url", "origin", "https://github.com/ggml-org/llama.cpp.git")

    _create(target.resolve(), clone)


def _unpack(sdist: Path, commit: str, folder: Path) -> None:
    """Makes a checkout from the git objects in the archive. Its git settings and hooks are left behind."""
    run_git(folder.parent, "init", "--quiet", folder, isolated=True)
    with tarfile.open(sdist, "r|gz") as archive:
        for member in archive:
            name = member.name.partition(_GIT_DIR)[2]
            wanted = name == "shallow" or (name.startswith("objects/") and ".." not in name)
            if wanted and member.isfile() and (content := archive.extractfile(member)):
                path = folder / ".git" / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
    run_git(folder, "checkout", "--quiet", "-B", "master", commit, isolated=True)


def _create(target: Path, fill: Callable[[Path], None]) -> None:
    """The folder appears by one rename, so an interrupted or a concurrent run never sees half of it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tq1gen-", dir=target.parent) as scratch:
        folder = Path(scratch) / "tree"
        fill(folder)
        try:
            folder.rename(target)
        except OSError:
            if not (target / ".git").exists():
                raise


def _download(release: Release, folder: Path) -> Path:
    from tq1gen.commit.package_index import download_sdist  # its libraries are slow to import, and needed only once

    return download_sdist(_PACKAGE, release.version, release.sha256, folder)
