"""Place recognition on Gardens Point: an index of each day walk is searched with the night walk.

The rivals' codes come from the tokens of the index's default backbone. A match is true within two frames.
A second table says what re-ranking does elsewhere, and a third what it costs.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.tasks.search.index import search_features

_TOLERANCE = 2
_VLAD = "VLAD, 32 centres"


def describe(features: lt.Backbone, paths: list[Path], device: torch.device) -> tuple[Tensor, Tensor]:
    """A walk's patch tokens `(frames, N, D)` and class tokens `(frames, D)`, from one pass."""
    class_tokens = []
    # The backbone drops the class token, so take it from the layer before the backbone sees its output.
    layer = features.model.get_submodule(features.layer)
    with layer.register_forward_hook(lambda _, __, tokens: class_tokens.append(tokens[:, 0])):
        bags = [features([lt.load_image(path).to(device)])[0] for path in paths]
    return torch.stack(bags), torch.cat(class_tokens)


def anyloc_vlad(day: Tensor, seed: int) -> Callable[[Tensor], Tensor]:
    """VLAD as in AnyLoc: 32 centres, hard assignment by cosine, and each centre's sum at unit length."""
    centers = lt.VLAD(day.shape[2], 32).to(day.device).fit(day, seed=seed).dictionary.centers

    def encode(tokens: Tensor) -> Tensor:
        assigned = F.one_hot((tokens @ F.normalize(centers).T).argmax(2), len(centers)).to(tokens.dtype)
        sums = assigned.mT @ tokens - assigned.sum(1)[:, :, None] * centers
        return F.normalize(sums, dim=2).flatten(1)

    return encode


def recalls(found: Tensor) -> Tensor:
    """Recall at 1 and at 5, in percent, of each night frame's five best day frames."""
    is_true = (found.cpu() - torch.arange(len(found))[:, None]).abs() <= _TOLERANCE
    return 100 * torch.stack([is_true[:, 0], is_true.any(1)]).float().mean(1)


def best_five(day_codes: Tensor, night_codes: Tensor) -> Tensor:
    """Each night frame's best day frames. The day's codes are rounded to float16, as an index holds them."""
    return (F.normalize(night_codes) @ F.normalize(day_codes).half().float().T).topk(5).indices


def _bytes_an_image(index: lt.ImageIndex) -> int:
    """All that a saved index holds but its model."""
    with tempfile.TemporaryDirectory() as folder:
        lt.save(index, folder)
        return sum(path.stat().st_size for path in Path(folder).glob("*/*")) // len(index.names_)


def _places(setup: Setup) -> Iterator[Row]:
    features, seeds = search_features().to(setup.device), range(setup.amount(3, 1))
    walks = {
        folder.name: sorted(folder.glob("*.jpg"))[: setup.amount(None, 30)]
        for folder in (setup.data / "gardens_point").iterdir()
    }
    night, night_class = describe(features, walks["night_right"], setup.device)
    rows: dict[str, Row] = {}
    for side in ("right", "left"):
        day, day_class = describe(features, walks[f"day_{side}"], setup.device)
        vlads = [anyloc_vlad(day, seed) for seed in seeds]
        rivals = {
            "average pooling": [(day.mean(1), night.mean(1))],
            "the class token": [(day_class, night_class)],
            _VLAD: [(encode(day), encode(night)) for encode in vlads],
        }
        trials = {
            name: (2 * pairs[0][0].shape[1], [best_five(*each) for each in pairs])
            for name, pairs in rivals.items()
        }
        indices = [
            lt.ImageIndex(device=setup.device, random_state=seed).fit(walks[f"day_{side}"]) for seed in seeds
        ]
        for name, size, rerank in (
            ("LASC, rerank=0", 2 * indices[0].codes_.shape[1], 0),
            ("LASC, the default", _bytes_an_image(indices[0]), None),
        ):
            found = [index.search(walks["night_right"], rerank=rerank)[1] for index in indices]
            trials[name] = size, list(map(torch.from_numpy, found))
        for name, (size, found) in trials.items():
            row = rows.setdefault(name, {"codes": name, "bytes an image": size})
            at_1, at_5 = torch.stack(list(map(recalls, found))).mean(0).tolist()
            row |= {f"day {side}, recall at 1": round(at_1, 1), f"day {side}, at 5": round(at_5, 1)}
    means = {
        name: (row["day right, recall at 1"] + row["day left, recall at 1"]) / 2 for name, row in rows.items()
    }
    for name, row in rows.items():
        yield row | {"mean at 1, over VLAD's": f"{means[name] - means[_VLAD]:+.1f}"}
    yield from _costs(indices[0], walks["night_right"][:: setup.amount(5, 10)], setup.amount(9, 1))


def _costs(index: lt.ImageIndex, queries: list[Path], rounds: int) -> Iterator[Row]:
    def ask(batches: list[list[Path]], rerank: int | None) -> None:
        for batch in batches:
            index.search(batch, rerank=rerank)

    for name, batches in (("one at a time", [[query] for query in queries]), ("in a batch", [queries])):
        seconds = race(rounds, plain=partial(ask, batches, 0), reranked=partial(ask, batches, None))
        yield {
            "part": "cost",
            "queries": name,
            "rerank=0, ms": 1e3 * seconds["plain"] / len(queries),
            "the default, ms": 1e3 * seconds["reranked"] / len(queries),
            "ratio": seconds["reranked"] / seconds["plain"],
        }


def _elsewhere(setup: Setup) -> Iterator[Row]:
    step = setup.amount(1, 20)
    train, test = (lt.class_folders(setup.data / "land_use" / part) for part in ("train", "test"))
    (images, labels), (queries, classes) = ([column[::step] for column in each] for each in (train, test))
    of_its_class = [[row for row, label in enumerate(labels) if label == each] for each in classes]
    right, left = (
        sorted((setup.data / "gardens_point" / f"day_{side}").glob("*.jpg"))[::step]
        for side in ("right", "left")
    )
    near = [
        [row for row in range(len(right)) if abs(row - frame) <= _TOLERANCE] for frame in range(len(left))
    ]
    for name, features, held, asked, truth in (
        ("UC Merced, an image of the same class", None, images, queries, of_its_class),
        ("the same on dense SIFT", lt.DenseSIFT(), images, queries, of_its_class),
        ("Gardens Point by day, across the path, on dense SIFT", lt.DenseSIFT(), right, left, near),
    ):
        index = lt.ImageIndex(features, device=setup.device).fit(held)
        plain, reranked = (
            100 * index.evaluate(asked, truth, rerank=each)["recall_at_1"] for each in (0, None)
        )
        yield {"part": "elsewhere", "recall at 1": name, "rerank=0": plain, "the default": reranked}


def run(setup: Setup) -> Iterator[Row]:
    yield from _places(setup)
    yield from _elsewhere(setup)
