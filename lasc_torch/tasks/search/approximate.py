"""An approximate search by faiss: the codes are clustered, and a query visits its nearest clusters only."""

import math
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lasc_torch._support.files import pinned, replacing
from lasc_torch.tasks.search.exact import Matches, spans
from lasc_torch.tasks.search.store import State, Store

_SAMPLES_PER_CLUSTER = 40
_KMEANS_STEPS = 10
_CODES_AT_A_TIME = 2**14
_MOST_UNCLUSTERED = 0.2
"""The share of the codes that may be newer than the clusters, before those are built again."""


def require_faiss() -> Any:
    """The module `faiss`, or an error that says how to get it."""
    try:
        import faiss
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"an approximate search needs the extra 'cpu' or 'gpu': pip install '.[cpu]' ({error})"
        ) from error
    return faiss


class ClusteredCodes:
    """An inverted file of the codes in the first `n_slots` slots.

    It holds the same float16 numbers as the index, so a match may be missed but its score is exact.
    """

    def __init__(self, index: Any) -> None:
        self._index = index
        self.n_slots: int = index.ntotal

    @classmethod
    def build(cls, blocks: Sequence[Tensor]) -> Self:
        """Cluster the codes in `blocks`, into about the square root of their number."""
        faiss = require_faiss()
        n_codes = sum(map(len, blocks))
        width = blocks[0].shape[1]
        n_clusters = max(1, min(math.isqrt(n_codes), n_codes // _SAMPLES_PER_CLUSTER))
        index = faiss.index_factory(width, f"IVF{n_clusters},SQfp16", faiss.METRIC_INNER_PRODUCT)
        index.by_residual = False
        index.cp.niter = _KMEANS_STEPS
        index.cp.min_points_per_centroid = 1
        share = _SAMPLES_PER_CLUSTER * n_clusters / n_codes
        random = np.random.default_rng(0)
        sample = [block.numpy()[random.random(len(block)) < share] for block in blocks]
        index.train(np.concatenate(sample, dtype=np.float32))
        for _, codes in spans(blocks, _CODES_AT_A_TIME):
            index.add(codes.float().numpy())
        return cls(index)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Map what `write` wrote."""
        faiss = require_faiss()
        with pinned(path) as name:
            index = faiss.read_index(name, faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)
        # faiss would start threads that outlive a search, and a forked process crashes on joining them.
        faiss.downcast_InvertedLists(index.invlists).prefetch_nthread = 0
        return cls(index)

    def write(self, path: Path) -> None:
        """Store the inverted file, atomically."""
        faiss = require_faiss()
        with replacing(path) as partial, partial.open("wb") as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def search(self, queries: Tensor, k: int, probes: int, vacant: NDArray[np.int64]) -> Matches:
        """Search the `probes` nearest clusters. Where they hold under `k` codes, the rest have slot -1."""
        faiss = require_faiss()
        # faiss keeps only pointers to these two, so each needs a name until the search is over.
        is_vacant = faiss.IDSelectorBatch(vacant)
        is_used = faiss.IDSelectorNot(is_vacant)
        parameters = faiss.SearchParametersIVF(nprobe=probes, sel=is_used)
        found = self._index.search(queries.cpu().numpy(), k, params=parameters)
        return Matches(*(torch.from_numpy(array).to(queries.device) for array in found))


class ClusterCache:
    """The clusters of the codes that `store` had in `state` and of those added since, made when needed."""

    def __init__(self, store: Store | None, state: State) -> None:
        self._store = store
        self._state = state
        self._clusters: ClusteredCodes | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._store, self._state)

    def covering(self, blocks: Sequence[Tensor]) -> ClusteredCodes:
        """Clusters of most of these codes, and of no others."""
        n_slots = sum(map(len, blocks))
        with self._lock:
            clusters = self._clusters or self._stored()
            if clusters is None or not (1 - _MOST_UNCLUSTERED) * n_slots <= clusters.n_slots <= n_slots:
                clusters = ClusteredCodes.build(blocks)
                if n_slots == self._state.n_codes and (path := self._path()):
                    try:
                        clusters.write(path)
                    except OSError as error:
                        warnings.warn(f"the clusters will have to be built again: {error}", stacklevel=2)
            self._clusters = clusters
            return clusters

    def _stored(self) -> ClusteredCodes | None:
        # A file that is missing or damaged is made again.
        with suppress(OSError, RuntimeError):
            if path := self._path():
                stored = ClusteredCodes.read(path)
                # A later writer's clusters cover slots that are missing here, or hold other codes.
                return stored if stored.n_slots <= self._state.n_codes else None
        return None

    def _path(self) -> Path | None:
        """The clusters' file, unless the store has gone on to other codes."""
        with suppress(OSError, ValueError):
            if self._store is not None:
                now = self._store.state()
                if now.follows(self._state) and now.generation == self._state.generation:
                    return self._store.file(now, "faiss")
        return None
