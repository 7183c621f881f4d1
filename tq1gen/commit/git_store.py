"""A series as commits, in the repository that tracks the tree. Uncommitted edits never enter it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tq1gen.commit import worktree
from tq1gen.commit.git_process import GitError, run_git
from tq1gen.commit.history import find_series
from tq1gen.commit.repository import Files, Repository
from tq1gen.commit.store import AppliedSeries
from tq1gen.edit import Change
from tq1gen.tree import folder_prefix


class GitStore:
    def __init__(self, repository: Repository, files: Files, home: Path) -> None:
        self.root = repository.root
        self.files = files
        self._repository = repository
        self._home = folder_prefix(home, self.root)

    def modes(self, paths: Iterable[str]) -> Mapping[str, str]:
        return {path: self.files.modes[path] for path in paths if path in self.files}

    def superproject(self) -> str:
        """The folder of the repository that has this one as a submodule, or nothing."""
        return self._repository.git("rev-parse", "--show-superproject-working-tree")

    def find_series(self) -> AppliedSeries:
        return find_series(self._repository, self.files, self._home)

    def replace(self, applied: AppliedSeries | None, changes: Sequence[Change], reason: str) -> None:
        parent = self.files.commit
        if applied and applied.rewind_to:
            parent = applied.rewind_to
        elif applied:
            changes = [applied.removal, *changes]
        tip = self._repository.write_commits(parent, changes, self.files.modes) if changes else parent
        worktree.move_head(self._repository, self.files.commit, tip, reason)

    def was_interrupted(self) -> bool:
        return worktree.was_interrupted(self._repository)

    def recover(self) -> None:
        worktree.recover(self._repository)


def repository_around(folder: Path) -> Repository | None:
    """The innermost repository that holds the folder, if it has a commit."""
    try:
        root = Path(os.fsdecode(run_git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        # Any other failure, such as a repository of another user, must not lead to edits behind git's back.
        if "not a git repository" in str(error):
            return None
        raise
    repository = Repository(root.resolve())
    has_commit = repository.git("rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")
    return repository if has_commit and folder.is_relative_to(repository.root) else None
