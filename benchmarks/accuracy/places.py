"""Place recognition on Gardens Point: an index of each day walk is searched with the night walk.

All codes come from the same tokens of the index's default backbone. A match is true within two frames.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup
from lasc_torch.tasks.search.index import search_encoder, search_features

_TOLERANCE = 2
_SEEDS = range(3)


def describe(features: lt.Backbone, folder: Path, device: torch.device) -> tuple[Tensor, Tensor]:
    """A walk's patch tokens `(frames, N, D)` and class tokens `(frames, D)`, from one pass."""
    class_tokens = []
    # The backbone drops the class token, so take it from the layer before the backbone sees its output.
    layer = features.model.get_submodule(features.layer)
    with layer.register_forward_hook(lambda _, __, tokens: class_tokens.append(tokens[:, 0])):
        bags = [features([lt.load_image(path).to(device)])[0] for path in sorted(folder.glob("*.jpg"))]
    return torch.stack(bags), torch.cat(class_tokens)


def anyloc_vlad(day: Tensor, seed: int) -> Callable[[Tensor], Tensor]:
    """VLAD as in AnyLoc: 32 centres, hard assignment by cosine, and each centre's sum at unit length."""
    centers = lt.VLAD(day.shape[2], 32).to(day.device).fit(day, seed=seed).dictionary.centers

    def encode(tokens: Tensor) -> Tensor:
        assigned = F.one_hot((tokens @ F.normalize(centers).T).argmax(2), len(centers)).to(tokens.dtype)
        sums = assigned.mT @ tokens - assigned.sum(1)[:, :, None] * centers
        return F.normalize(sums, dim=2).flatten(1)

    return encode


def recalls(day_codes: Tensor, night_codes: Tensor) -> Tensor:
    """Recall at 1 and at 5, in percent. The day's codes are rounded to float16, as an index holds them."""
    found = (F.normalize(night_codes) @ F.normalize(day_codes).half().float().T).topk(5).indices
    frames = torch.arange(len(found), device=found.device)
    is_true = (found - frames[:, None]).abs() <= _TOLERANCE
    return 100 * torch.stack([is_true[:, 0], is_true.any(1)]).float().mean(1)


def run(setup: Setup) -> Iterator[Row]:
    features = search_features().to(setup.device)
    root = setup.data / "gardens_point"
    night, night_class = describe(features, root / "night_right", setup.device)
    rows: dict[str, Row] = {}
    for side in ("right", "left"):
        day, day_class = describe(features, root / f"day_{side}", setup.device)
        vlads = [anyloc_vlad(day, seed) for seed in _SEEDS]
        lascs = [search_encoder(day.shape[2]).to(setup.device).fit(day, seed=seed) for seed in _SEEDS]
        trials = {
            "average pooling": [(day.mean(1), night.mean(1))],
            "the class token": [(day_class, night_class)],
            "VLAD, 32 centres": [(encode(day), encode(night)) for encode in vlads],
            "LASC, the default": [(encode(day), encode(night)) for encode in lascs],
        }
        for name, pairs in trials.items():
            at_1, at_5 = torch.stack([recalls(*codes) for codes in pairs]).mean(0).tolist()
            row = rows.setdefault(name, {"codes": name, "numbers": pairs[0][0].shape[1]})
            row[f"day {side}, recall at 1"] = round(at_1, 1)
            row[f"day {side}, at 5"] = round(at_5, 1)
    yield from rows.values()
