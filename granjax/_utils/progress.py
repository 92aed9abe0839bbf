"""Progress on standard error, shown only for long computations."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_INITIAL_DELAY_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 10.0


@contextlib.contextmanager
def track_progress(
    description: str, total: float | None = None, verbose: bool | str = "auto"
) -> Iterator[Callable[[float], None]]:
    """Yields a callback for the completed amount. Terminals get a bar, and pipes periodic lines."""
    start_time = time.monotonic()
    next_report_time = start_time if verbose is True else start_time + _INITIAL_DELAY_SECONDS
    bar = task = None

    with contextlib.ExitStack() as stack:

        def report_progress(completed: float) -> None:
            nonlocal bar, task, next_report_time
            now = time.monotonic()
            if not verbose or now < next_report_time:
                return
            count = f"{completed:,.0f}" if total is None else f"{completed:,.0f} of {total:,.0f}"
            if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
                if verbose is True or now - start_time >= _SECONDS_BETWEEN_LINES:
                    print(f"{description} {count}", file=sys.stderr, flush=True)
                    next_report_time = now + _SECONDS_BETWEEN_LINES
                return
            if bar is None:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                task = bar.add_task(description, total=total)
            assert task is not None
            bar.update(task, completed=completed, description=f"{description} {count}")

        yield report_progress
