"""Many images: finding the unreadable ones early, and decoding ahead of the computation."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor

from lasc_torch.data.images import ImageLike, ImageSettings, UnreadableImageError, is_path, load_image, opened

T = TypeVar("T")

_MOST_NAMED = 10
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2**17, 2**22
_MOST_IN_A_BATCH = 64


def _ahead(work: Callable[[Any], T], items: Iterable[Any], n_threads: int) -> Iterator[T]:
    """`map` on threads, in order, a bounded way ahead of the consumer."""
    items = iter(items)
    pool = ThreadPoolExecutor(n_threads)
    try:
        waiting: deque[Future[T]] = deque(pool.submit(work, i) for i in islice(items, 8 * n_threads))
        while waiting:
            waiting.extend(pool.submit(work, item) for item in islice(items, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@lru_cache(maxsize=2**18)
def _try_decoding(path: str, *stamp: int) -> None:
    """Raise if the file is unreadable. Successes are remembered until `stamp` changes."""
    with opened(path) as file:
        # A JPEG at an eighth of its size shows the same damage, in less time.
        file.draft(None, (1, 1))
        load_image(file, None)


def _fault(image: Any) -> str | None:
    if not is_path(image):
        return None
    try:
        stat = os.stat(image)
        _try_decoding(os.fspath(image), stat.st_ino, stat.st_size, stat.st_mtime_ns)
    except UnreadableImageError as error:
        return str(error)
    except OSError as error:
        return f"cannot read the image {os.fspath(image)}: {error.strerror}"
    return None


def find_unreadable(
    images: Iterable[ImageLike],
    *,
    value_range: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
) -> dict[int, str]:
    """The places of the files that cannot be decoded, each with its path and the reason.

    Drop these places from images and labels alike to skip them.
    """
    faults = _ahead(_fault, images, torch.get_num_threads())
    return {place: fault for place, fault in enumerate(faults) if fault}


def require_readable(images: Iterable[ImageLike], settings: ImageSettings | None = None) -> None:
    faults = list(find_unreadable(images).values())
    if faults:
        more = [f"... and {len(faults) - _MOST_NAMED} more"] if len(faults) > _MOST_NAMED else []
        remedy = "Mend or remove such files, or skip them (--skip-unreadable, lt.find_unreadable)."
        raise UnreadableImageError("\n".join([*faults[:_MOST_NAMED], *more, remedy]))


def image_batches(
    images: Sequence[Any], settings: ImageSettings | int | None, device: torch.device
) -> Iterator[list[Tensor]]:
    """The images on `device`, in order, in batches of about equal area."""
    on_gpu = device.type == "cuda"
    load = (settings if isinstance(settings, ImageSettings) else ImageSettings(settings)).load

    def decode(image: Any) -> Tensor:
        pixels = load(image)
        return pixels.pin_memory() if on_gpu and pixels.is_cpu else pixels

    batch: list[Tensor] = []
    area = 0
    # On a CPU, more threads would only take cores from the computation.
    for pixels in _ahead(decode, images, torch.get_num_threads() if on_gpu else 1):
        batch.append(pixels.to(device, non_blocking=True))
        area += pixels[0].numel()
        if area >= (_GPU_BATCH_PIXELS if on_gpu else _CPU_BATCH_PIXELS) or len(batch) == _MOST_IN_A_BATCH:
            yield batch
            batch, area = [], 0
    if batch:
        yield batch
