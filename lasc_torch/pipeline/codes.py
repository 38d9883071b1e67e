"""The second step: from a source to codes, as a stream or held wherever there is room."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from lasc_torch._support.distributed import my_memory
from lasc_torch._support.resources import free_memory, require_disk
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.learning.shards import Shards, regrouped, shard_rows, write_shard
from lasc_torch.pipeline.sources import Source

Storage = Literal["device", "host", "disk"]

_HOST = torch.device("cpu")


@torch.no_grad()
def encode(encoder: Encoder | StreamEncoder, source: Source, progress: bool = False) -> Iterator[Tensor]:
    """The source's codes in order, in float32 batches on its device, to which `encoder` moves."""
    streams = StreamEncoder.of(encoder).to(source.device)
    for batch in source.counted("Encoding", progress):
        yield streams.join(streams.pooled_by(batch.pool)).float()


def storage_for(n_codes: int, width: int, device: torch.device) -> Storage:
    """The nearest place where the codes fill no more than half of the free memory."""
    n_bytes = 4 * n_codes * width
    if n_bytes <= my_memory(free_memory(device), device) / 2:
        return "device"
    return "host" if n_bytes <= my_memory(free_memory(_HOST), _HOST) / 2 else "disk"


def require_room(n_codes: int, width: int, device: torch.device) -> None:
    """Raise now, before the long work, if not even the temporary folder would hold the codes."""
    if storage_for(n_codes, width, device) == "disk":
        remedy = "point TMPDIR at a larger disk, or use a smaller dictionary or pyramid"
        require_disk("the training codes", 4 * n_codes * width, Path(tempfile.gettempdir()), remedy)


def in_memory(
    batches: Iterable[Tensor], n_codes: int, width: int, device: torch.device, storage: Storage
) -> Shards:
    """Gather codes in one block on the device or, for `"host"`, in blocks that go there one by one."""
    if storage == "device":
        return Shards(list(regrouped(batches, n_codes)), device)
    return Shards([block.to(_HOST) for block in regrouped(batches, shard_rows(width))], device)


def stored_codes(
    encoder: Encoder | StreamEncoder, source: Source, progress: bool = False
) -> AbstractContextManager[Shards]:
    """All codes of a source, for the length of a block: on its device, in host memory or on disk.

    Args:
        encoder: A fitted encoder.
        source: The bags to encode.
        progress: Show a bar on standard error.

    Returns:
        A context that gives the `(bags, encoder.out_features)` matrix, as `LinearSVM.fit` and
        `fit_reducer` take it.
    """
    return stored_rows(encode(encoder, source, progress), len(source), encoder.out_features, source.device)


@contextmanager
def stored_rows(batches: Iterable[Tensor], n_rows: int, width: int, device: torch.device) -> Iterator[Shards]:
    """The rows of all batches, for the length of the block, in the nearest place that has room."""
    require_room(n_rows, width, device)
    storage = storage_for(n_rows, width, device)
    if storage != "disk":
        yield in_memory(batches, n_rows, width, device, storage)
        return
    with tempfile.TemporaryDirectory(prefix="lasc-codes-") as folder:
        blocks = regrouped(batches, shard_rows(width))
        files = [write_shard(Path(folder, f"{number}.npy"), block) for number, block in enumerate(blocks)]
        yield Shards(files, device)
