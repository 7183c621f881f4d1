"""The trailer that marks a commit as ours, and shows later whether someone has put work of their own into it."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence

from tq1gen.commit.lines import NO_DIFFERENCE, Difference, Versions
from tq1gen.commit.repository import AUTHOR, Repository
from tq1gen.commit.store import Overlay, final_files
from tq1gen.edit import Change

TRAILER = "Tq1gen-Digest"


def seal(changes: Sequence[Change], base: Mapping[str, bytes], home: str) -> list[Change]:
    """Adds the trailer to each message. `home` is the folder of the record, within the repository."""
    sealed = []
    for index, change in enumerate(changes):
        before = Overlay(base, final_files(changes[:index]))
        digest = _digest({path: (before.get(path), data) for path, data in change.files.items()}, home)
        sealed.append(Change(f"{change.message}\n{TRAILER}: {digest}\n", change.files))
    return sealed


def read_versions(repository: Repository, commit: str) -> Versions:
    def read(blob: str) -> bytes | None:
        return repository.blob(blob) if blob.strip("0") else None

    return {path: (read(old), read(new)) for path, (old, new) in changed_blobs(repository, commit).items()}


def changed_blobs(repository: Repository, commit: str) -> dict[str, list[str]]:
    entries = repository.entries("diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", commit)
    return {path: details.split()[2:4] for details, path in zip(entries[::2], entries[1::2], strict=True)}


def _digest(versions: Versions, home: str) -> str:
    """Paths count from `home`, so that patches keep their digests under `git am --directory`."""
    digest = hashlib.sha256()
    for path, contents in sorted(versions.items()):
        lines = Difference.between(*contents)
        added, removed = sorted(lines.added.elements()), sorted(lines.removed.elements())
        digest.update(b"\n".join([os.fsencode(path.removeprefix(home)), *added, b"", *removed, b""]))
    return digest.hexdigest()[:12]


def is_ours_alone(
    repository: Repository, commit: str, versions: Versions, earlier: Mapping[str, Difference], home: str
) -> bool:
    """Whether a commit is as we wrote it, or has only lost lines to conflicts in a rebase.

    One that someone else has committed again is judged by its original, if a reflog or another ref still has that.
    """
    raw = repository.blob(commit)
    digests = [digest.decode() for digest in re.findall(rb"^%b: (\w+)" % TRAILER.encode(), raw, re.MULTILINE)]
    if len(digests) != 1:
        return False
    if _digest(versions, home) == digests[0]:
        return _is_committed_by_us(raw) or not _has_moved_lines(versions, _originals(repository, digests[0], home))
    original = next(iter(_originals(repository, digests[0], home)), None)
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


def _is_committed_by_us(raw_commit: bytes) -> bool:
    return f"\ncommitter {AUTHOR} ".encode() in raw_commit.partition(b"\n\n")[0]


def _originals(repository: Repository, digest: str, home: str) -> list[Versions]:
    """The commits that we made with this digest. Where the series came through `git am`, the oldest that has it."""
    listed = repository.git("rev-list", "--all", "--reflog", "--no-merges", f"--grep=^{TRAILER}: {digest}", "--")
    namesakes = {commit: read_versions(repository, commit) for commit in listed.split()}
    whole = [commit for commit, versions in namesakes.items() if _digest(versions, home) == digest]
    ours = [commit for commit in whole if _is_committed_by_us(repository.blob(commit))]
    return [namesakes[commit] for commit in ours or whole[-1:]]


def _has_moved_lines(versions: Versions, originals: Sequence[Versions]) -> bool:
    """The digest ignores order and indentation. But where a file was the same before, no rebase has changed those."""

    def lines(data: bytes | None) -> list[bytes]:
        return [line.rstrip() for line in (data or b"").splitlines()]

    def differs(original: Versions) -> bool:
        return any(
            original[path][0] == before and lines(original[path][1]) != lines(after)
            for path, (before, after) in versions.items()
        )

    return bool(originals) and all(map(differs, originals))
