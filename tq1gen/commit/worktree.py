"""Moves HEAD, the index and the work tree to another commit, wholly or not at all."""

from contextlib import suppress
from pathlib import Path

from tq1gen.commit.repository import GitError, Repository
from tq1gen.errors import InputError

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def move_head(repository: Repository, old: str, new: str, reason: str) -> None:
    """Uncommitted work in other files stays as it is, staged or not."""
    for marker, operation in _OPERATIONS.items():
        if (repository.git_dir / marker).exists():
            raise InputError(
                f"{repository.root}: a {operation} is in progress. Finish or abort it; nothing was modified."
            )
    _refuse_uncommitted(repository, repository.changed_paths(old, new))
    journal = _journal(repository)
    journal.write_text(f"{old} {new}\n")
    try:
        _switch_files(repository, old, new)
        repository.git("update-ref", "-m", reason, "HEAD", new, old)
    except BaseException:
        # If even this fails, the journal stays and the next run tries again.
        with suppress(GitError):
            recover(repository)
        raise
    journal.unlink(missing_ok=True)


def was_interrupted(repository: Repository) -> bool:
    return _journal(repository).exists()


def recover(repository: Repository) -> None:
    """Puts back the files of a move that stopped before it reached HEAD."""
    if not was_interrupted(repository):
        return
    commits = _journal(repository).read_text().split()
    if len(commits) == 2 and repository.head() == commits[0]:
        old, new = commits
        # Git writes the index last, so it may not know which files were already switched.
        _stage_files_equal_to(repository, new, repository.changed_paths(old, new))
        _switch_files(repository, new, old)
        missing = set(repository.entries("ls-files", "-z", "--deleted")) & set(repository.changed_paths(old, new))
        repository.git("checkout-index", "--index", "--", *missing)
    _journal(repository).unlink(missing_ok=True)


def _journal(repository: Repository) -> Path:
    return repository.git_dir / "tq1gen-move"


def _refuse_uncommitted(repository: Repository, paths: list[str]) -> None:
    if not paths:
        return
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored")
    if dirty := [entry[3:] for entry in repository.entries("status", *options, "--", *paths)]:
        raise InputError(
            f"{repository.root}: uncommitted changes in files that the series touches: {', '.join(dirty)}. "
            "Commit or stash them first; nothing was modified."
        )


def _switch_files(repository: Repository, old: str, new: str) -> None:
    # read-tree takes a file with a new timestamp for a changed one, as after copying the checkout.
    repository.git("update-index", "-q", "--unmerged", "--refresh")
    repository.git("read-tree", "-m", "-u", "--no-recurse-submodules", old, new)


def _stage_files_equal_to(repository: Repository, commit: str, paths: list[str]) -> None:
    if not paths:
        return
    entries = []
    for entry in repository.entries("ls-tree", "-z", commit, "--", *paths):
        details, _, path = entry.partition("\t")
        if (repository.root / path).is_file() and repository.git("hash-object", "--", path) == details.split()[2]:
            entries.append(f"{entry}\0")
    repository.git("update-index", "-z", "--index-info", stdin="".join(entries).encode())
