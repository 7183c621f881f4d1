"""Moves HEAD, the index and the work tree to another commit, wholly or not at all."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tq1gen.commit.git_process import GitError
from tq1gen.commit.obstacles import refuse_obstacles
from tq1gen.commit.repository import Files, Repository
from tq1gen.errors import InputError

_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}
_UNFINISHED = (
    "{root}: {operation} is under way. Finish or abort it; nothing was modified. "
    "Where it conflicts with the series, keep the other side: `tq1gen apply` then writes the series anew."
)


def move_head(repository: Repository, old: str, new: str, reason: str) -> None:
    """Uncommitted work in other files stays as it is, staged or not."""
    with _lock(repository):
        head = repository.head()
        if head == new:  # another run has just done the same
            return
        if head != old:
            raise InputError(f"{repository.root}: HEAD moved while tq1gen ran. Run it again; nothing was modified.")
        paths = repository.changed_paths(old, new)
        _refuse_unfinished_work(repository, paths)
        refuse_obstacles(repository.root, paths)
        _journal(repository).write_text(f"{old} {new}\n")
        try:
            _switch_files(repository, old, new)
            repository.git("update-ref", "-m", reason, "HEAD", new, old)
        except BaseException:
            # If even this fails, the journal stays and the next run tries again.
            with suppress(GitError):
                _roll_back(repository)
            raise
        _journal(repository).unlink()


def was_interrupted(repository: Repository) -> bool:
    return _journal(repository).exists()


def recover(repository: Repository) -> None:
    """Puts back the files of a move that was killed before it reached HEAD."""
    if was_interrupted(repository):
        with _lock(repository):
            if was_interrupted(repository):  # and not just under way in another run
                _roll_back(repository)


def _lock(repository: Repository) -> FileLock:
    return FileLock(repository.git_dir / "tq1gen-lock")


def _journal(repository: Repository) -> Path:
    return repository.git_dir / "tq1gen-move"


def _refuse_unfinished_work(repository: Repository, paths: list[str]) -> None:
    for marker, operation in _OPERATIONS.items():
        if (repository.git_dir / marker).exists():
            raise InputError(_UNFINISHED.format(root=repository.root, operation=operation))
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored")
    if paths and (dirty := [entry[3:] for entry in repository.entries("status", *options, "--", *paths)]):
        raise InputError(
            f"{repository.root}: uncommitted changes in files that the series touches: {', '.join(dirty)}. "
            "Commit or stash them first; nothing was modified."
        )


def _switch_files(repository: Repository, old: str, new: str) -> None:
    # read-tree takes a file with a new timestamp for a changed one, as after copying the checkout.
    # With the lock held by another git, -q would fail without a word, so read-tree is left to report that.
    with suppress(GitError):
        repository.git("update-index", "-q", "--unmerged", "--refresh")
    repository.git("read-tree", "-m", "-u", "--no-recurse-submodules", old, new)
    # read-tree only warns of a file that it cannot delete.
    for path in repository.entries("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=D", old, new):
        if (repository.root / path).exists():
            raise InputError(f"{repository.root / path}: git could not delete this file; nothing was modified.")


def _roll_back(repository: Repository) -> None:
    commits = _journal(repository).read_text().split()
    if len(commits) == 2 and repository.head() == commits[0] and (paths := repository.changed_paths(*commits)):
        after = Files(repository, commits[1])
        # The files were clean when the move began. One that the user has edited since is theirs, and stays.
        ours = [path for path in paths if _is_written_from(repository.root / path, after.get(path, b""))]
        repository.git("reset", "--quiet", commits[0], "--", *paths)
        for path in ours:
            with suppress(FileNotFoundError, NotADirectoryError):
                (repository.root / path).unlink()
        missing = repository.entries("ls-files", "-z", "--deleted", "--", *paths)
        repository.git("checkout-index", "--index", "--", *missing)
    _journal(repository).unlink()


def _is_written_from(file: Path, content: bytes) -> bool:
    """Whether git had removed the file, or had written all or the start of this content, in either line ending."""
    return not file.is_file() or content.replace(b"\r", b"").startswith(file.read_bytes().replace(b"\r", b""))
