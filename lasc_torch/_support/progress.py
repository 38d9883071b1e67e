"""Progress bars on standard error, on request."""

from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Batch = TypeVar("Batch", bound=Sized)


def counted(batches: Iterable[Batch], title: str, total: int, show: bool) -> Iterator[Batch]:
    """Pass `batches` on, counting their items toward `total`."""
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
