"""The progress of long work: a bar on standard error on request, and lines for whoever keeps a log."""

import logging
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager
from datetime import timedelta
from time import monotonic
from typing import TypeVar

Batch = TypeVar("Batch", bound=Sized)
Item = TypeVar("Item")

LOG = logging.Logger("lasc_torch.progress")
"""Progress is `INFO`, and what a command has printed anyway is `DEBUG`. No user's handler gets either."""

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send the lines of `LOG` to `handler` for the length of the block, and then close it."""
    with closing(handler):
        LOG.addHandler(handler)
        try:
            yield
        finally:
            LOG.removeHandler(handler)


def _logged(batches: Iterable[Batch], title: str, total: int) -> Iterator[Batch]:
    """Pass `batches` on, and every half minute log how many of `total` items are done, and the time left."""
    start = last_line = monotonic()
    n_done = 0
    for batch in batches:
        yield batch
        n_done += len(batch)
        now = monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES and 0 < n_done < total:
            left = timedelta(seconds=round((now - start) * (total - n_done) / n_done))
            LOG.info(f"{title}: {n_done:,} of {total:,}, {left} left")
            last_line = now


def each_counted(items: Sequence[Item], title: str, show: bool = False) -> Iterator[Item]:
    """`counted`, for work that goes one item at a time."""
    for [item] in counted([[item] for item in items], title, len(items), show):
        yield item


def counted(batches: Iterable[Batch], title: str, total: int, show: bool) -> Iterator[Batch]:
    """Pass `batches` on, and count their items toward `total`: in the log, and with `show` on a bar."""
    batches = _logged(batches, title, total)
    if not show:
        yield from batches
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        for batch in batches:
            yield batch
            bar.advance(task, len(batch))
