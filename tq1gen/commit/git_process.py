"""The one way in which git is run.

GitPython's object and repository helpers need git 2.52, which the common distributions lack. `Git.execute` works with
any git, so everything goes through that.
"""

import os
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen

from tq1gen.errors import InputError

try:
    import git
except ImportError as error:  # GitPython looks for the program when it is imported
    raise InputError("git is not installed, or not on PATH. Install it, for example with `apt install git`.") from error

# Inside a hook or `rebase --exec`, git sets these for its own repository, and they would overrule the directory.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
_NO_FOLDER = __file__  # on any system, nothing can be found below a file
# No hook runs, no setting changes the output that is parsed, and on Windows a path may exceed 260 characters.
_SETTINGS = ("-c", f"core.hooksPath={_NO_FOLDER}", "-c", "i18n.logOutputEncoding=UTF-8", "-c", "core.longpaths=true")


class GitError(InputError):
    """A git command failed. The message is git's own."""

    def __init__(self, folder: Path, command: str | Path, message: bytes) -> None:
        super().__init__(f"{folder}: git {command} failed: {message.decode(errors='replace').strip()}")


def run_git(folder: Path, *arguments: str | Path, stdin: bytes = b"", isolated: bool = False) -> bytes:
    """Runs git to its end. `isolated` hides every setting of the user and the system."""
    running = _GitProcess(folder, arguments, isolated)
    try:
        output, errors = running.process.communicate(stdin)
    except KeyboardInterrupt:
        running.process.terminate()
        running.process.wait()
        raise
    if running.process.returncode:
        raise GitError(folder, arguments[0], errors)
    return output


class ObjectReader:
    """Keeps one `git cat-file` running, which is far quicker than a process for each file."""

    def __init__(self, folder: Path, *, isolated: bool = False) -> None:
        self._folder = folder
        self._isolated = isolated
        self._running: _GitProcess | None = None

    def read(self, name: str) -> bytes:
        # The process is kept only after a whole answer. One that was interrupted would go on with the old one.
        running, self._running = self._running, None
        running = running or _GitProcess(self._folder, ("cat-file", "--batch"), self._isolated)
        requests, answers = running.process.stdin, running.process.stdout
        assert requests and answers
        with suppress(OSError):  # git has died, and its message is read below
            requests.write(f"{name}\n".encode())
            requests.flush()
        match answers.readline().split():
            case [_, _, size] if len(content := answers.read(int(size) + 1)) > int(size):
                self._running = running
                return content[:-1]
        errors = running.process.communicate()[1]
        advice = f"\nThe object {name} cannot be read. A partial clone needs its remote; otherwise run `git fsck`."
        raise GitError(self._folder, "cat-file", errors.strip() + advice.encode())


class _GitProcess:
    """A running git, which GitPython ends when this object is dropped."""

    def __init__(self, folder: Path, arguments: tuple[str | Path, ...], isolated: bool) -> None:
        command = [git.Git.GIT_PYTHON_GIT_EXECUTABLE, *_SETTINGS, "-C", folder, *arguments]
        try:
            # Git removes its lock files on SIGTERM but cannot on SIGKILL, so it is kept out of our process group.
            self._owner = git.Git().execute(
                list(map(str, command)),
                as_process=True,
                istream=PIPE,
                env=_environment(isolated),
                start_new_session=True,
            )
        except git.GitError as error:
            raise GitError(folder, arguments[0], str(error).encode()) from error
        assert self._owner.proc
        self.process: Popen[bytes] = self._owner.proc


def _environment(isolated: bool) -> dict[str, str | None]:
    """The variables to set. GitPython removes those that are None."""
    hidden = [name for name in os.environ if isolated and name.startswith("GIT_") and name != "GIT_EXEC_PATH"]
    environment: dict[str, str | None] = dict.fromkeys([*_LOCATORS, *hidden])
    environment.update(GIT_LITERAL_PATHSPECS="1", GIT_OPTIONAL_LOCKS="0", GIT_TERMINAL_PROMPT="0")
    if isolated:
        environment.update(GIT_CONFIG_NOSYSTEM="1", GIT_ATTR_NOSYSTEM="1", GIT_TEMPLATE_DIR="")
        environment.update(HOME=_NO_FOLDER, XDG_CONFIG_HOME=_NO_FOLDER)
    return environment
