"""An index of generated codes beside faiss's flat one: the time and memory of adding and of searching.

Each row runs in a process of its own, on the CPU, with as many threads as torch takes. Its memory is the
most that the process held, less what it held after its imports. For lasc_torch that counts the mapped
codes, which the system can drop at any time. The approximate row's also counts making the clusters, and
the exact search that it is checked against.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.timing import Row, Setup, in_new_process, race, timed
from lasc_torch.tasks.search.catalog import Change
from lasc_torch.tasks.search.gallery import Gallery

SIZES = (100_000, 1_000_000)
_WIDTH = 1024
_BLOCK = 20_000
_BATCH = 200
_K = 10
_LATENT_WIDTH = 24


def generated_codes(n_codes: int, seed: int, width: int = _WIDTH) -> Tensor:
    """Unit codes in a subspace, with no clusters. They have near neighbours, as real codes do."""
    basis = torch.randn(_LATENT_WIDTH, width, generator=torch.Generator().manual_seed(0))
    latent = torch.randn(n_codes, _LATENT_WIDTH, generator=torch.Generator().manual_seed(seed))
    return F.normalize(latent @ basis)


def _blocks(n_codes: int) -> Iterator[Tensor]:
    return (
        generated_codes(min(_BLOCK, n_codes - start), seed=10 + start) for start in range(0, n_codes, _BLOCK)
    )


def _add(gallery: Gallery, folder: Path, codes: Tensor) -> None:
    names = [f"/photos/{len(gallery) + number:08}.jpg" for number in range(len(codes))]
    gallery.change(Change(names, names, ["123456 1700000000000000000"] * len(names)), codes)
    gallery.save(folder)


def _opened(folder: Path) -> Gallery:
    gallery = Gallery(_WIDTH)
    gallery.open(folder)
    return gallery


def _search_times(search: Callable[[Tensor], object]) -> Row:
    queries = generated_codes(_BATCH, seed=1)
    seconds = race(3, one=lambda: search(queries[:1]), batch=lambda: search(queries))
    return {"1 query, ms": 1e3 * seconds["one"], f"{_BATCH} queries, ms": 1e3 * seconds["batch"]}


def _our_adding(n_codes: int, folder: Path) -> Row:
    gallery = Gallery(_WIDTH)
    all_seconds = sum(timed(partial(_add, gallery, folder, codes))[1] for codes in _blocks(n_codes))
    del gallery
    ten_seconds = timed(lambda: _add(_opened(folder), folder, generated_codes(10, seed=2)))[1]
    return {"add all and save, s": all_seconds, "open, add 10 and save, s": ten_seconds}


def _our_search(folder: Path, probes: int | None) -> Row:
    gallery = _opened(folder)
    search = partial(gallery.search, k=_K, probes=probes)
    if probes is None:
        return _search_times(search)
    queries = generated_codes(_BATCH, seed=1)
    (_, found), seconds = timed(lambda: search(queries))
    is_found = found[:, :, None] == gallery.search(queries, _K)[1][:, None]
    return _search_times(search) | {
        "first search, s": seconds,
        "found, %": 100 * float(is_found.any(1).float().mean()),
    }


def _faiss_adding(n_codes: int, folder: Path) -> Row:
    path = str(folder / "flat")
    index = faiss.IndexFlatIP(_WIDTH)
    all_seconds = sum(timed(partial(index.add, codes.numpy()))[1] for codes in _blocks(n_codes))
    all_seconds += timed(partial(faiss.write_index, index, path))[1]
    del index

    def add_ten() -> None:
        index = faiss.read_index(path)
        index.add(generated_codes(10, seed=2).numpy())
        faiss.write_index(index, path)

    return {"add all and save, s": all_seconds, "open, add 10 and save, s": timed(add_ten)[1]}


def _faiss_search(folder: Path) -> Row:
    faiss.omp_set_num_threads(torch.get_num_threads())
    index = faiss.read_index(str(folder / "flat"))
    return _search_times(lambda queries: index.search(queries.numpy(), _K))


def _after_imports(work: Callable[[], Row]) -> tuple[int, Row]:
    return psutil.Process().memory_info().rss, work()


def measured(what: str, work: Callable[..., Row], *arguments: object) -> Row:
    """The row that `work` gives in a new process, with the memory that it took."""
    (bytes_before, row), peak = in_new_process(partial(_after_imports, partial(work, *arguments)))
    return row | {f"{what}, GB": (peak - bytes_before) / 1e9}


def run(setup: Setup) -> Iterator[Row]:
    for size in setup.amount(SIZES, (5000,)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            row = {"codes": size, "index": "faiss, flat"} | measured("adding", _faiss_adding, size, folder)
            yield row | measured("searching", _faiss_search, folder)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            row = {"codes": size, "index": "exact"} | measured("adding", _our_adding, size, folder)
            yield row | measured("searching", _our_search, folder, None)
            yield {"codes": size, "index": "approximate"} | measured("searching", _our_search, folder, 32)
