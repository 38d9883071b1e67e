"""Encoders by name, with the sizes that suit dense SIFT or deep features."""

from typing import Any

from lasc_torch._support import checks
from lasc_torch._support.registration import registered_subclasses
from lasc_torch.encoders.bag_of_words import BagOfWords
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.fisher_vector import FisherVector
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.llc import LLC
from lasc_torch.encoders.sparse_coding import SparseCoding
from lasc_torch.encoders.state import constructor_parameters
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
_LASC_FOR_DEEP_FEATURES = {"size": 8, "orders": (1,), "whiten": False, "power": 0.5, "block_norm": 0.0}


def encoder_classes() -> dict[str, type[Encoder]]:
    """All that a config or `--encoder` may name: the library's encoders, and the registered ones."""
    return registered_subclasses(Encoder) | ENCODERS


def build_encoder(name: str, in_features: int, deep: bool, **settings: Any) -> Encoder:
    """The encoder `name` with `settings` over its preset. `size` is any dictionary's size."""
    classes = encoder_classes()
    kind = classes[checks.one_of("the encoder", name, classes)]
    real_names = _real_names(kind)
    for key in settings:
        if key not in real_names:
            raise ValueError(f"the encoder {name} has no setting {key!r}; it takes {', '.join(real_names)}")
    preset = {key: value for key, value in _preset(name, in_features, deep).items() if key in real_names}
    if kind is LASC and settings.get("proximity") == "likelihood" and not deep:
        preset["shortlist"] = "auto"
    return kind(in_features, **{real_names[key]: value for key, value in (preset | settings).items()})


def _real_names(kind: type[Encoder]) -> dict[str, str]:
    """The constructor's name for each setting. After the dimension it takes the size, in its own word."""
    _, *parameters = constructor_parameters(kind).values()
    names = {each.name: each.name for each in parameters}
    if parameters and parameters[0].kind is not parameters[0].KEYWORD_ONLY:
        return {"size": names.pop(parameters[0].name)} | names
    return names


def _preset(name: str, in_features: int, deep: bool) -> dict[str, Any]:
    if not deep:
        return {"pyramid": PAPER_PYRAMID} | _FOR_SIFT.get(name, {})
    if name == "lasc":
        return _LASC_FOR_DEEP_FEATURES | {"subspace_dim": min(128, in_features)}
    return {}
