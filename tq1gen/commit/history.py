"""Finds the commits of an applied series, and works out what the tree would be without them."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from tq1gen.commit.record import RECORD_PATH
from tq1gen.commit.repository import Files, Repository
from tq1gen.edit import Change
from tq1gen.errors import InputError

TRAILER = "Tq1gen-Digest"

Versions = Mapping[str, tuple[bytes | None, bytes | None]]  # each file before and after a commit


class TangledSeries(InputError):
    """The series cannot be told apart from the user's own work, so taking it out could lose some."""


@dataclass(frozen=True)
class AppliedSeries:
    commits: list[str]  # oldest first
    subjects: list[str]
    removal: Change  # what takes the series out of HEAD
    rewind_to: str | None  # the commit below the series, if the series is the tip and unpublished


def seal(change: Change, tree: Mapping[str, bytes | None]) -> Change:
    """Marks a commit as ours, in a way that shows later whether someone has amended it."""
    digest = _digest({path: (tree.get(path), data) for path, data in change.files.items()})
    return Change(f"{change.message}\n{TRAILER}: {digest}\n", change.files)


def find_series(repository: Repository, head: str, files: Files) -> AppliedSeries:
    """The series of a tree that has a record: our commits, from the one that added the record on."""
    added = repository.git(
        "log", "--no-show-signature", "--no-follow", "--diff-filter=A", "-1", "--format=%H %P", head, "--", RECORD_PATH
    )
    first, *parents = added.split() or [head]
    if not parents:
        raise TangledSeries(
            "The history of this checkout does not reach back to where the series was applied. "
            "If it is a shallow clone, run `git fetch --unshallow`; nothing was modified."
        )
    since = (head, f"^{parents[0]}", "--")
    commits = repository.git(
        "rev-list", "--topo-order", "--reverse", "--no-merges", f"--grep=^{TRAILER}: ", *since
    ).split()
    # A merge can bring in the commits of an older series, which the first of this one does not precede.
    descendants = repository.git("rev-list", "--ancestry-path", head, f"^{first}", "--").split()
    commits = [first, *(commit for commit in commits if commit in descendants)]

    subjects = []
    restored: dict[str, bytes | None] = {}
    for commit in reversed(commits):
        message = repository.blob(commit).partition(b"\n\n")[2].decode(errors="replace")
        subjects.append(message.partition("\n")[0])
        versions = _versions(repository, commit)
        if re.findall(rf"^{TRAILER}: (\w+)", message, re.MULTILINE) != [_digest(versions)]:
            raise TangledSeries(
                f'Commit {commit[:12]}, "{subjects[-1]}", holds part of the series but was amended or squashed. '
                "Move your changes to a commit of their own, or `git revert` the series; nothing was modified."
            )
        for path, (before, after) in versions.items():
            restored[path] = _undo(path, before, after, restored[path] if path in restored else files.get(path))

    is_tip = len(descendants) + 1 == len(commits) and commits[-1] == head
    published = repository.git("for-each-ref", "--count=1", "--contains", first, "refs/remotes", "refs/tags")
    message = (
        "Remove the ternary patch series\n\nIts commits are published or lie below others, so they are not rewritten.\n"
    )
    return AppliedSeries(
        commits, subjects[::-1], Change(message, restored), parents[0] if is_tip and not published else None
    )


def _versions(repository: Repository, commit: str) -> Versions:
    def read(blob: str) -> bytes | None:
        return repository.blob(blob) if blob.strip("0") else None

    entries = repository.entries("diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", commit)
    blobs = (details.split()[2:4] for details in entries[::2])
    return {path: (read(old), read(new)) for path, (old, new) in zip(entries[1::2], blobs, strict=True)}


def _lines(data: bytes | None) -> list[bytes]:
    return [line.strip() for line in (data or b"").splitlines()]


def _digest(versions: Versions) -> str:
    """Covers the lines that a commit adds and removes but not their context, so a rebase or `git am` keeps it."""
    digest = hashlib.sha256()
    for path, (before, after) in sorted(versions.items()):
        old, new = Counter(filter(None, _lines(before))), Counter(filter(None, _lines(after)))
        digest.update(
            b"\n".join([path.encode(), *sorted((new - old).elements()), b"", *sorted((old - new).elements()), b""])
        )
    return digest.hexdigest()[:12]


def _undo(path: str, before: bytes | None, after: bytes | None, current: bytes | None) -> bytes | None:
    """Takes our lines out of a file that others may have changed since.

    A three-way merge would report a conflict for any change next to ours, such as a new type in the same switch.
    """
    if current is None or current == before:
        return current
    if _lines(current) == _lines(after) and (before is None or current == after):
        return before
    tangled = TangledSeries(
        f"{path}: a later commit changed lines of the series, and regenerating them would lose that change. "
        "Revert it, or move it to lines of its own; nothing was modified."
    )
    if before is None or after is None:
        raise tangled
    blocks = SequenceMatcher(None, _lines(after), _lines(current)).get_matching_blocks()
    moved = {block.a + line: block.b + line for block in blocks for line in range(block.size)}
    old, lines = before.splitlines(keepends=True), current.splitlines(keepends=True)
    for kind, old_start, old_end, start, end in SequenceMatcher(None, _lines(before), _lines(after)).get_opcodes():
        if kind == "equal":
            continue
        # Lines that we only removed come back in front of the line that followed them.
        if any(line not in moved for line in range(start, max(end, start + 1))):
            raise tangled
        for line in range(start, end):
            lines[moved[line]] = b""
        lines[moved[start]] = b"".join(old[old_start:old_end]) + lines[moved[start]]
    return b"".join(lines)
