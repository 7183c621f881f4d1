"""Finds the commits of an applied series, and works out what the tree would be without them."""

from collections.abc import Collection, Mapping, Sequence

from tq1gen.commit.lines import NO_DIFFERENCE, Difference, TangledSeries, Versions, has_word, undo
from tq1gen.commit.record import RECORD_PATH
from tq1gen.commit.repository import AUTHOR, Files, Repository
from tq1gen.commit.seals import TRAILER, changed_blobs, is_ours_alone, read_versions
from tq1gen.commit.store import AppliedSeries
from tq1gen.edit import Change


def find_series(repository: Repository, files: Files, home: str) -> AppliedSeries:
    """The series whose record is in the folder `home`: our commits there, from the one that added the record on."""
    head, record = files.commit, home + RECORD_PATH
    added = repository.git(
        "log", "--no-show-signature", "--no-follow", "--diff-filter=A", "-1", "--format=%H %P", head, "--", record
    )
    first, *parents = added.split() or [head]
    if not parents:
        raise TangledSeries(
            "The history of this checkout does not reach back to where the series was applied. "
            "If it is a shallow clone, run `git fetch --unshallow`; nothing was modified."
        )
    # Another vendored tree in the same repository may have a series of its own.
    since = ("--full-history", head, f"^{parents[0]}", "--", *filter(None, [home]))
    commits = repository.git(
        "rev-list", "--topo-order", "--reverse", "--no-merges", f"--grep=^{TRAILER}: ", *since
    ).split()
    # A merge can bring in the commits of an older series, which the first of this one does not precede.
    descendants = repository.git("rev-list", "--ancestry-path", head, f"^{first}", "--").split()
    commits = [first, *(commit for commit in commits if commit in descendants)]

    subjects, steps = [], []
    ours: dict[str, Difference] = {}
    for commit in commits:
        message = repository.blob(commit).partition(b"\n\n")[2].decode(errors="replace")
        subjects.append(message.partition("\n")[0])
        steps.append(read_versions(repository, commit))
        if not is_ours_alone(repository, commit, steps[-1], ours, home):
            raise TangledSeries(
                f'Commit {commit[:12]}, "{subjects[-1]}", holds part of the series but was amended or squashed. '
                "Move your changes to a commit of their own, or `git revert` the series; nothing was modified."
            )
        for path, contents in steps[-1].items():
            ours[path] = ours.get(path, NO_DIFFERENCE) + Difference.between(*contents)

    if not ours.keys() <= files.keys():
        names = _renames(repository, commits[-1], head)
        steps = [{names.get(path, path): contents for path, contents in step.items()} for step in steps]
        ours = {names.get(path, path): lines for path, lines in ours.items()}
    merged = _last_merged(repository, head, first, descendants, record)
    restored = _without(repository, head, files, steps, ours, merged, set(descendants))
    is_tip = len(descendants) + 1 == len(commits) and commits[-1] == head
    published = repository.git("for-each-ref", "--count=1", "--contains", first, "refs/remotes", "refs/tags")
    message = (
        "Remove the ternary patch series\n\nIts commits are published or lie below others, so they are not rewritten.\n"
    )
    return AppliedSeries(subjects, Change(message, restored), parents[0] if is_tip and not published else None)


def _without(
    repository: Repository,
    head: str,
    files: Files,
    steps: Sequence[Versions],
    ours: Mapping[str, Difference],
    merged: str | None,
    descendants: Collection[str],
) -> dict[str, bytes | None]:
    """The files that these commits touch, as HEAD would have them without."""
    restored: dict[str, bytes | None] = {}
    theirs: Mapping[str, bytes] = {}
    cut: set[str] = set()
    if merged:
        others = _commits_by_others(repository, head, merged, ours)
        edited = {path for commit in others for path in changed_blobs(repository, commit)}
        cut = {path for commit in others if commit in descendants for path in _cut_by(repository, commit, ours)}
        # Where only we have changed a file on this side, the other side has it without the series. That holds however
        # conflicts were resolved, and keeps the lines that both sides added.
        theirs = Files(repository, merged)
        for path in ours.keys() - edited:
            if Difference.between(theirs.get(path), files.get(path)).is_within(ours[path]):
                restored[path] = theirs.get(path)
    for path in sorted(ours.keys() - restored.keys()):
        contents = [step[path] for step in steps if path in step]
        restored[path] = files.get(path)
        could_conflict = path not in cut and theirs.get(path) not in (None, contents[0][0])
        for before, after in reversed(contents):
            restored[path] = undo(path, before, after, restored[path], merged=could_conflict)
    return restored


def _renames(repository: Repository, old: str, new: str) -> dict[str, str]:
    entries = repository.entries(
        "diff-tree", "-r", "-z", "--find-renames", "--diff-filter=R", "--name-status", old, new
    )
    return dict(zip(entries[1::3], entries[2::3], strict=True))


def _last_merged(
    repository: Repository, head: str, first: str, descendants: Collection[str], record: str
) -> str | None:
    """The newest commit without a series that was merged into ours, such as upstream's at the last pull."""
    merges = repository.git("rev-list", "--topo-order", "--merges", "--parents", head, f"^{first}", "--")
    parents = (
        parent for merge in map(str.split, merges.splitlines()) if merge[0] in descendants for parent in merge[1:]
    )
    return next((parent for parent in parents if not repository.git("ls-tree", parent, "--", record)), None)


def _commits_by_others(repository: Repository, head: str, since: str, paths: Collection[str]) -> list[str]:
    history = ("--no-merges", "--full-history", "--format=%H %an <%ae>", head, f"^{since}")
    # Each commit is a line that names it, and then one in the format.
    authors = (line.partition(" ") for line in repository.git("rev-list", *history, "--", *paths).split("\n")[1::2])
    return [commit for commit, _, author in authors if author != AUTHOR]


def _cut_by(repository: Repository, commit: str, ours: Mapping[str, Difference]) -> list[str]:
    """The files in which a commit removes lines like ours. There, no conflict may be blamed for a missing passage."""
    return [
        path
        for path, contents in read_versions(repository, commit).items()
        if path in ours and any(map(has_word, Difference.between(*contents).removed & ours[path].added))
    ]
