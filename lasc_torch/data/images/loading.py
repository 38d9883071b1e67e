"""Many images: finding the unreadable ones early, and decoding ahead of the computation."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from typing import TypeVar

import joblib
import torch
from torch import Tensor

from lasc_torch.backends.uploads import batch_pixels, uploader
from lasc_torch.data.faults import cause_of
from lasc_torch.data.images.image import ImageLike, ImageSettings, UnreadableImageError

Item = TypeVar("Item")
T = TypeVar("T")

# A network brings every image to its own size, so the count is bounded as well as the pixels.
MOST_IN_A_BATCH = 64
# Beyond this, threads only queue for the interpreter's lock.
_MOST_THREADS = 32


def decoding_threads() -> int:
    """This process's share of the cores. torch's thread count is no guide, as `torchrun` sets it to 1."""
    n_processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(1, min(_MOST_THREADS, joblib.cpu_count() // n_processes))


def map_in_threads(
    work: Callable[[Item], T], items: Iterable[Item], n_ahead: int = 0, n_threads: int | None = None
) -> Iterator[T]:
    """`map` in threads, in order, ahead of the consumer by `n_ahead`.

    By default the threads are the decoding threads, and are at least four items each ahead.
    """
    if isinstance(items, Sized) and len(items) == 1:
        yield from map(work, items)
        return
    if n_threads is None:
        n_threads = decoding_threads()
        n_ahead = max(n_ahead, 4 * n_threads)
    pool, is_abandoned = ThreadPoolExecutor(n_threads), False
    waiting: deque[Future[T]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > n_ahead:
                if not waiting[0].done():
                    # Waking costs a turn at the interpreter's lock, so sleep through several items.
                    wait([waiting[n_ahead // 4]])
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except GeneratorExit:
        # The garbage collector closes it on any thread, even one that holds the lock that a join needs.
        is_abandoned = True
        raise
    finally:
        pool.shutdown(wait=not is_abandoned, cancel_futures=True)


def image_batches(
    load: Callable[[Item], Tensor], images: Iterable[Item], max_size: int | None, device: torch.device
) -> Iterator[Sequence[Tensor]]:
    """Load the images, in order, in batches of about equal area. The next batch is decoded meanwhile.

    Args:
        load: Gives the pixels of one of `images`.
        images: The images, or whatever stands for them.
        max_size: The longest side that `load` gives, if there is a limit.
        device: Where the batches go.

    Yields:
        Lists of `(1|3, H, W)` tensors.
    """
    upload = uploader(device)
    full_area = batch_pixels(device)
    # About a batch of photos; but with no limit to their size, no more of them than keeps the threads busy.
    n_ahead = min(MOST_IN_A_BATCH, 4 * full_area // max_size**2) if max_size else 0
    batch: list[Tensor] = []
    area = 0
    for pixels in map_in_threads(load, images, n_ahead):
        batch.append(pixels)
        area += pixels.shape[1] * pixels.shape[2]
        if area >= full_area or len(batch) == MOST_IN_A_BATCH:
            yield upload(batch)
            batch = []
            area = 0
    if batch:
        yield upload(batch)


def find_unreadable(
    images: Iterable[ImageLike],
    *,
    value_range: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
) -> dict[int, str]:
    """Find the files that a model with these settings cannot read.

    To skip them, drop their places from images and labels alike.

    Args:
        images: Paths. Arrays, tensors and PIL images among them are passed over.
        value_range: As for `load_image`.
        bands: As for `load_image`.

    Returns:
        For the place of each such file, a message with its path and the reason.

    Example:
        >>> find_unreadable([torch.zeros(8, 8), "absent.jpg"])
        {1: 'cannot read the image absent.jpg: No such file or directory'}
    """
    faults = map_in_threads(partial(_fault, ImageSettings(None, value_range, bands)), images)
    return {place: fault for place, fault in enumerate(faults) if fault}


def refuse_unreadable(images: Sequence[ImageLike], faults: Mapping[int, str]) -> None:
    """Raise one `UnreadableImageError` for the messages about these places, if there are any."""
    if faults:
        remedy = "Where no flag is named, mend the file, or skip it (--skip-unreadable, lt.find_unreadable)."
        raise UnreadableImageError.among(images, faults, remedy)


def _fault(settings: ImageSettings, image: ImageLike) -> str | None:
    if not isinstance(image, str | os.PathLike):
        return None
    try:
        stat = os.stat(image)
        _check_once(settings, os.fspath(image), (stat.st_ino, stat.st_size, stat.st_mtime_ns))
    except UnreadableImageError as error:
        return str(error)
    except (OSError, ValueError) as error:
        return f"cannot read the image {os.fspath(image)}: {cause_of(error)}"
    return None


@lru_cache(maxsize=2**18)
def _check_once(settings: ImageSettings, path: str, stamp: tuple[int, ...]) -> None:
    """A success is remembered until the file's `stamp` changes."""
    settings.check(path)
