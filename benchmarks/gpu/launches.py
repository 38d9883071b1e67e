"""What the host asks of a card with 16 GB free, counted on the emulated card of the tests. It needs no GPU.

A launch is one Triton kernel or one torch operator that gives the card work. A few of torch's
operators, such as a sort, are several kernels inside.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import lasc_torch as lt
from benchmarks.harness.photos import PHOTO_SIZE, TASKS, fitted_task, write_photos
from benchmarks.harness.timing import Row, Setup, in_new_process
from testbed.emulated.card import Card

_CUDA = torch.device("cuda")


def count(card: Card, work: Callable[[], Any]) -> Row:
    """Count `work`, less what any network does in it."""
    outputs = lt.Backbone._outputs

    def uncounted(*arguments: Any) -> Any:
        with card.counting():
            return outputs(*arguments)

    with mock.patch.object(lt.Backbone, "_outputs", uncounted), card.counting() as counts:
        work()
    return {
        "launches": counts.kernels.total() + counts.operators.total(),
        "Triton's": counts.kernels.total(),
        "waits": counts.waits.total(),
        "copies": counts.copies,
        "kernels to compile": len(counts.variants),
    }


def count_answers(card: Card, name: str, files: list[Path]) -> dict[str, Row]:
    """A default model's answers for the files, after a first call has brought it to the card."""
    with warnings.catch_warnings(action="ignore"):
        model = fitted_task(name, files[:8], is_small=True, device="cpu", max_samples=4000)
    model.set_params(device="cuda")
    methods = [TASKS[name][1], *(["anomaly_maps"] if name == "detector" else [])]
    getattr(model, methods[0])(files[:1])
    return {method: count(card, partial(getattr(model, method), files)) for method in methods}


def count_fit(card: Card, n_points: int) -> Row:
    points = torch.randn(n_points, 128).to(_CUDA)
    return count(card, partial(lt.LASC(128, 256, 64).to(_CUDA).fit, points))


def _count_layer(card: Card) -> Row:
    tokens = torch.randn(32, 256, 384)
    layer = lt.LASC(384, 64, 32, trainable=True).fit(tokens, kmeans="torch").to(_CUDA)
    tokens = tokens.to(_CUDA).requires_grad_()
    return count(card, lambda: layer(tokens).sum().backward())


def _count_all(quick: bool) -> list[Row]:
    torch.manual_seed(0)
    rows = []
    with tempfile.TemporaryDirectory() as folder, Card().installed() as card:
        files = write_photos(Path(folder), 64, (60, 80) if quick else PHOTO_SIZE)
        for name in ["paper"] if quick else TASKS:
            rows += [
                {"what": f"{name}, {method}", **row}
                for method, row in count_answers(card, name, files).items()
            ]
        rows.append({"what": "the layer, forward and backward", **_count_layer(card)})
        if not quick:
            rows.append({"what": "fit, 100,000 descriptors", **count_fit(card, 100_000)})
    return rows


def run(setup: Setup) -> Iterator[Row]:
    rows, _ = in_new_process(partial(_count_all, setup.quick))
    yield from rows
