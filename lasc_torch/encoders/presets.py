"""Encoders by name, with the sizes that suit dense SIFT or deep features."""

import inspect
from typing import Any

from lasc_torch._support import checks
from lasc_torch.encoders.bag_of_words import BagOfWords
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.fisher_vector import FisherVector
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.llc import LLC
from lasc_torch.encoders.sparse_coding import SparseCoding
from lasc_torch.encoders.super_vector import SuperVector
from lasc_torch.encoders.vlad import VLAD

ENCODERS: dict[str, type[Encoder]] = {
    "lasc": LASC,
    "fisher": FisherVector,
    "vlad": VLAD,
    "llc": LLC,
    "super-vector": SuperVector,
    "sparse-coding": SparseCoding,
    "bag-of-words": BagOfWords,
}

PAPER_PYRAMID = ((1, 1), (3, 1), (2, 2))
_MAX_POOLING = {"pooling": "max", "power": 1.0}
_FOR_SIFT: dict[str, dict[str, Any]] = {
    "lasc": {"size": 256, "subspace_dim": 64},
    "fisher": {"size": 256, "pca_dim": 64},
    "vlad": {"size": 256},
    "super-vector": {"size": 256},
    "llc": _MAX_POOLING,
    "sparse-coding": _MAX_POOLING,
}
_FOR_DEEP_FEATURES: dict[str, dict[str, Any]] = {
    "lasc": {"size": 8, "orders": (1,), "whiten": False, "power": 0.5, "block_norm": 0.0}
}


def build_encoder(name: str, in_features: int, deep: bool, **settings: Any) -> Encoder:
    """The encoder `name` with `settings` over its preset. `size` is any dictionary's size."""
    kind = ENCODERS[checks.one_of("the encoder", name, ENCODERS)]
    _, size, *others = inspect.signature(kind).parameters
    if unknown := [key for key in settings if key not in ("size", *others)]:
        raise ValueError(
            f"the encoder {name} has no setting {unknown[0]!r}; it takes size, {', '.join(others)}"
        )
    sift = {"pyramid": PAPER_PYRAMID} | _FOR_SIFT.get(name, {})
    if deep and kind is LASC:
        settings = {"subspace_dim": min(128, in_features)} | settings
    settings = (_FOR_DEEP_FEATURES.get(name, {}) if deep else sift) | settings
    return kind(in_features, **{size if key == "size" else key: v for key, v in settings.items()})
