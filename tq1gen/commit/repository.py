"""A git repository: the files of its commits, and new commits that leave the work tree and the branch alone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tq1gen.commit.git_process import GitError, ObjectReader, run_git
from tq1gen.edit import Change
from tq1gen.errors import InputError

AUTHOR = "tq1gen <tq1gen@example.invalid>"
AUTHOR_TIME = 1767225600  # 2026-01-01: a fixed date gives the same bytes on every run

_SCRATCH_REF = "refs/tq1gen/import"


class Files(Mapping[str, bytes]):
    """The files of a commit, read when asked for, with `changes` laid over them."""

    def __init__(
        self, repository: "Repository", commit: str, changes: Mapping[str, bytes | None] | None = None
    ) -> None:
        self._repository = repository
        self._changes = changes or {}
        self._blobs: dict[str, str] = {}
        self.modes: dict[str, str] = {}
        for entry in repository.entries("ls-tree", "-r", "-z", commit):
            details, _, path = entry.partition("\t")
            mode, kind, blob = details.split()
            if kind == "blob":
                self.modes[path], self._blobs[path] = mode, blob
        self._paths = {path for path in (*self._blobs, *self._changes) if self._changes.get(path, b"") is not None}

    def __getitem__(self, path: str) -> bytes:
        if path not in self._paths:
            raise KeyError(path)
        changed = self._changes.get(path)
        return self._repository.blob(self._blobs[path]) if changed is None else changed

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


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
                    stream.append(os.fsencode(f"D {path}\n"))
                else:
                    stream += [os.fsencode(f"M {modes.get(path, '100644')} inline {path}\n"), _data(data)]
        # A reset without `from` empties the branch, so that fast-import writes no ref at all.
        stream.append(f"\nget-mark :{len(changes)}\nreset {_SCRATCH_REF}\n\ndone\n".encode())
        return self.git("fast-import", "--quiet", "--done", stdin=b"".join(stream))


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)


def _tracking_repository(folder: Path) -> str | None:
    try:
        run_git(folder, "ls-files", "--error-unmatch", "--", "ggml")
    except GitError:
        return None
    return os.fsdecode(run_git(folder, "rev-parse", "--show-toplevel")).rstrip("\n")


def open_checkout(path: Path) -> Repository:
    """The repository whose work tree is exactly `path`. A folder inside some other repository does not count."""
    if not path.is_dir():
        raise InputError(f"{path}: no such folder. Name a llama.cpp checkout.")
    if not (path / "ggml").is_dir():
        raise InputError(f"{path}: not a llama.cpp checkout, since it has no ggml folder. Name the top folder of one.")
    remedy = "The series is a set of commits, so run `git init && git add -A && git commit -m import` there first."
    if not (path / ".git").exists():
        if root := _tracking_repository(path):
            raise InputError(
                f"{path}: this is a folder of the repository {root}, not a checkout of its own. Run `tq1gen generate` "
                "on a clone of the same llama.cpp, and apply its patches with `git am --directory=FOLDER`."
            )
        raise InputError(f"{path}: this folder has no git history. {remedy}")
    repository = Repository(path.resolve())
    try:
        repository.head()
    except GitError as error:
        raise InputError(f"{path}: this repository has no commit yet. {remedy}") from error
    return repository
