"""Sharing work among the processes that `torchrun` starts.

Outside `sharing()` there is one process, whatever `torch.distributed` is doing, so that fitting
an encoder inside somebody's DDP job never starts a collective.
"""

import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

_place: ContextVar[tuple[int, int]] = ContextVar("place", default=(0, 1))


@contextmanager
def sharing(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, if `torchrun` started any. Yields this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device
        return
    if device.type == "cuda":
        # Every process refuses, as one that went on would wait for the others.
        rank = int(os.environ["LOCAL_RANK"])
        n_here = max(rank + 1, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
        if n_here > (n_cards := torch.cuda.device_count()):
            raise ValueError(
                f"{n_here} processes were started here, and each needs a GPU of its own, but torch sees "
                f"{n_cards}; give torchrun --nproc-per-node={n_cards}, or use --device cpu"
            )
        device = torch.device("cuda", rank)
        torch.cuda.set_device(device)
    # Imported any later, as torch does by itself, this keeps the group in its default arguments.
    # The group's threads then live on, and may abort the process as it exits.
    importlib.import_module("torch.distributed.nn")
    # After a restart one process may have hours of work left and the others none.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
    token = _place.set((dist.get_rank(), dist.get_world_size()))
    try:
        yield device
    finally:
        _place.reset(token)
        dist.destroy_process_group()


def n_processes() -> int:
    """How many processes share the work."""
    return _place.get()[1]


def is_first() -> bool:
    """Whether this is the process that writes the results."""
    return _place.get()[0] == 0


def my_share(items: Sequence[T]) -> Sequence[T]:
    """This process's items: of three processes, the second takes the items 1, 4, 7 and so on."""
    rank, count = _place.get()
    return items[rank::count]


def my_memory(n_bytes: int, device: torch.device) -> int:
    """This process's share of a device's free bytes. Each has a GPU to itself, but they share the host."""
    return n_bytes // n_processes() if device.type == "cpu" else n_bytes


def gathered(results: list[T]) -> list[T]:
    """From a result for each item of `my_share`, the results for all items in order, in every process."""
    count = n_processes()
    if count == 1:
        return results
    shares: list[list[T]] = [[] for _ in range(count)]
    dist.all_gather_object(shares, results)
    return [shares[place % count][place // count] for place in range(sum(map(len, shares)))]


def total(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all processes, in place."""
    if n_processes() > 1:
        dist.all_reduce(tensor)
    return tensor


def wait_for_all() -> None:
    """Go on once every process has come here."""
    if n_processes() > 1:
        dist.barrier()


def from_first(value: T) -> T:
    """The first process's value, everywhere. No process goes on until all have come here."""
    box = [value]
    if n_processes() > 1:
        dist.barrier()
        dist.broadcast_object_list(box)
    return box[0]
