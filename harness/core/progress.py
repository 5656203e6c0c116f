"""Progress bars and notices. Both go to stderr, so that stdout holds results alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LOG_EVERY_SECONDS = 30

_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def notice(message: str) -> None:
    _console.print(message, soft_wrap=True)


def silence() -> None:
    """Print nothing more from this process, because another one reports its work."""
    _console.quiet = True


@contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. A log file gets a line now and then instead.

    With no title, nothing is shown.
    """
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=_console,
        transient=True,
        disable=not (title and _console.is_terminal),
        refresh_per_second=2,
        speed_estimate_period=600,
    )
    task = bar.add_task(title, total=total)
    logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        state = bar.tasks[0]
        due = title and bar.disable and time.monotonic() - logged >= LOG_EVERY_SECONDS
        if due and state.time_remaining:
            logged = time.monotonic()
            left = timedelta(seconds=state.time_remaining)
            notice(f"{title}: {state.percentage:.0f}%, {left} left")

    with nullcontext() if bar.disable else bar:
        yield advance
