"""The trailer that marks a commit as ours, and shows later whether someone has put work of their own into it."""

import hashlib
import re
from collections.abc import Mapping

from tq1gen.commit.lines import NO_DIFFERENCE, Difference
from tq1gen.commit.repository import Repository
from tq1gen.edit import Change

TRAILER = "Tq1gen-Digest"

Versions = Mapping[str, tuple[bytes | None, bytes | None]]  # each file before and after a commit


def seal(change: Change, tree: Mapping[str, bytes | None]) -> Change:
    digest = _digest({path: (tree.get(path), data) for path, data in change.files.items()})
    return Change(f"{change.message}\n{TRAILER}: {digest}\n", change.files)


def read_versions(repository: Repository, commit: str) -> Versions:
    def read(blob: str) -> bytes | None:
        return repository.blob(blob) if blob.strip("0") else None

    return {path: (read(old), read(new)) for path, (old, new) in changed_blobs(repository, commit).items()}


def changed_blobs(repository: Repository, commit: str) -> dict[str, list[str]]:
    entries = repository.entries("diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", commit)
    return {path: details.split()[2:4] for details, path in zip(entries[::2], entries[1::2], strict=True)}


def _digest(versions: Versions) -> str:
    digest = hashlib.sha256()
    for path, contents in sorted(versions.items()):
        lines = Difference.between(*contents)
        added, removed = sorted(lines.added.elements()), sorted(lines.removed.elements())
        digest.update(b"\n".join([path.encode(), *added, b"", *removed, b""]))
    return digest.hexdigest()[:12]


def is_ours_alone(repository: Repository, message: str, versions: Versions, earlier: Mapping[str, Difference]) -> bool:
    """Whether a commit is as we wrote it, or has only lost lines to conflicts in a rebase.

    The second is judged by the commit as it was before, which a reflog or a remote-tracking branch still has.
    """
    digests = re.findall(rf"^{TRAILER}: (\w+)", message, re.MULTILINE)
    if len(digests) != 1 or digests == [_digest(versions)]:
        return len(digests) == 1
    namesakes = repository.git("rev-list", "--all", "--reflog", "--no-merges", f"--grep=^{TRAILER}: {digests[0]}", "--")
    originals = (read_versions(repository, commit) for commit in namesakes.split())
    original = next((candidate for candidate in originals if _digest(candidate) == digests[0]), None)
    if original is None:
        return False
    # Where upstream has renamed a file, git has moved our lines with it.
    moved = sum((Difference.between(*original[path]) for path in original.keys() - versions.keys()), NO_DIFFERENCE)

    def is_ours(path: str) -> bool:
        lines = Difference.between(*versions[path])
        if path not in original:
            return bool(lines.added) and lines.is_within(moved)
        written = Difference.between(*original[path])
        if original[path][0] == versions[path][0]:  # so there was no conflict
            return lines == written
        return lines.is_within(written + earlier.get(path, NO_DIFFERENCE).reversed())

    return all(map(is_ours, versions))
