"""Progress of a long job on stderr: a bar on a terminal, and a line for each tenth in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes the steps done and their total."""
    console = Console(stderr=True, highlight=False)
    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    shown_tenth = 0
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)

        def show(done: int, total: int) -> None:
            nonlocal shown_tenth
            bar.update(task, completed=done, total=total)
            tenth = 10 * done // max(total, 1)
            if tenth != shown_tenth and not console.is_terminal:
                shown_tenth = tenth
                console.print(f"{title}: {done}/{total}")

        yield show
