"""A git repository: the files of its commits, and new commits that leave the work tree and the branch alone."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tq1gen.commit.git_process import ObjectReader, run_git
from tq1gen.edit import Change

AUTHOR = "tq1gen <tq1gen@example.invalid>"
AUTHOR_TIME = 1767225600  # 2026-01-01: a fixed date gives the same bytes on every run

_SCRATCH_REF = "refs/tq1gen/import"


class Files(Mapping[str, bytes]):
    """The files of a commit, read when asked for."""

    def __init__(self, repository: "Repository", commit: str) -> None:
        self.commit = commit
        self.modes: dict[str, str] = {}
        self._repository = repository
        self._blobs: dict[str, str] = {}
        for entry in repository.entries("ls-tree", "-r", "-z", commit):
            details, _, path = entry.partition("\t")
            mode, kind, blob = details.split()
            if kind == "blob":
                self.modes[path], self._blobs[path] = mode, blob

    def __getitem__(self, path: str) -> bytes:
        return self._repository.blob(self._blobs[path])

    def __contains__(self, path: object) -> bool:
        return path in self._blobs

    def __iter__(self) -> Iterator[str]:
        return iter(self._blobs)

    def __len__(self) -> int:
        return len(self._blobs)


class Repository:
    def __init__(self, root: Path, *, isolated: bool = False) -> None:
        self.root = root
        self.isolated = isolated
        self.git_dir = Path(self.git("rev-parse", "--absolute-git-dir"))
        self._objects = ObjectReader(root, isolated=isolated)

    def git(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(run_git(self.root, *arguments, stdin=stdin, isolated=self.isolated)).removesuffix("\n")

    def entries(self, *arguments: str) -> list[str]:
        """The output of a command that was given -z."""
        return self.git(*arguments).split("\0")[:-1]

    def head(self) -> str:
        return self.git("rev-parse", "--verify", "HEAD^{commit}")

    def blob(self, name: str) -> bytes:
        return self._objects.read(name)

    def changed_paths(self, old: str, new: str) -> list[str]:
        return self.entries("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)

    def write_commits(self, parent: str | None, changes: Sequence[Change], modes: Mapping[str, str]) -> str:
        """Stores a chain of commits and returns the last. No identity, signing key or hook is involved."""
        # History is walked by commit time, so a commit must not be older than its parent.
        time = int(self.git("rev-list", "--timestamp", "-1", parent, "--").split()[0]) if parent else AUTHOR_TIME
        stream = []
        for mark, change in enumerate(changes, 1):
            header = f"commit {_SCRATCH_REF}\nmark :{mark}\nauthor {AUTHOR} {AUTHOR_TIME} +0000\n"
            stream += [f"{header}committer {AUTHOR} {time} +0000\n".encode(), _data(change.message.encode())]
            if parent and mark == 1:
                stream.append(f"from {parent}\n".encode())
            for path, data in sorted(change.files.items()):
                if data is None:
                    stream.append(b"D %b\n" % _quoted(path))
                else:
                    stream += [b"M %b inline %b\n" % (modes.get(path, "100644").encode(), _quoted(path)), _data(data)]
        # A reset without `from` empties the branch, so that fast-import writes no ref at all.
        stream.append(f"\nget-mark :{len(changes)}\nreset {_SCRATCH_REF}\n\ndone\n".encode())
        return self.git("fast-import", "--quiet", "--done", stdin=b"".join(stream))


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)


def _quoted(path: str) -> bytes:
    """A path as fast-import reads it, whatever the folders above a vendored tree are called."""
    return b'"%b"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % ord(match[0]), os.fsencode(path))
