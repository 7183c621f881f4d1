"""How far a conversion is: a bar on a terminal, and an occasional line in a log."""

from typing import override

from rich.console import Console
from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 5


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        super().__init__(console=console, disable=True)
        self._next_line = self.get_time() + _SECONDS_BETWEEN_LINES

    @override
    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        if self.get_time() >= self._next_line:
            self._next_line = self.get_time() + _SECONDS_BETWEEN_LINES
            self.console.out(*(f"{task.description}: {task.percentage:.0f}%" for task in self.tasks), highlight=False)


def progress_on_stderr() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True) if console.is_terminal else _Lines(console)
