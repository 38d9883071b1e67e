"""Which variants of an encoder can share a dictionary, and handing it to each."""

from typing import Any

from torch import Tensor

from lasc_torch.encoders.base import Encoder
from lasc_torch.experiments.config import Variant

_AFTER_POOLING = ("power", "block_norm")
_AFTER_FITTING = (
    *_AFTER_POOLING, "pyramid", "pooling", "k", "proximity", "weighting", "whiten", "orders", "sigma",
    "beta", "lam", "shortlist", "ridge", "mass_weight", "backend", "precision",
)  # fmt: skip


def pooling_settings(variant: Variant) -> dict[str, Any]:
    return {key: value for key, value in variant.blank.settings().items() if key not in _AFTER_POOLING}


def fitting_settings(variant: Variant, others: list[Variant]) -> dict[str, Any]:
    """A subspace of fewer dimensions is the start of one with more, so take the most asked for."""

    def own(one: Variant) -> dict[str, Any]:
        settings = one.blank.settings()
        return {
            key: 1 if key == "k" else settings[key]
            for key in settings
            if key == "k" or key not in _AFTER_FITTING
        }

    def nests(one: Variant) -> bool:
        settings = one.blank.settings()
        return settings.get("proximity") in ("center", "likelihood") and not settings["refine"]

    settings = own(variant)
    if nests(variant):
        family = [own(other) for other in others if nests(other)]
        p = "subspace_dim"
        settings[p] = max(other[p] for other in family if other | {p: 0} == settings | {p: 0})
    return settings


def with_dictionary(blank: Encoder, state: dict[str, Tensor]) -> Encoder:
    settings = blank.settings()
    encoder = type(blank)(**settings)
    own = encoder.state_dict()
    given = [f"log_{name}" for name in ("sigma", "beta") if settings.get(name, "auto") != "auto"]
    fitted = {name: state[name][tuple(map(slice, own[name].shape))] for name in own if name not in given}
    encoder.load_state_dict(own | fitted)
    return encoder.to(state["fitted"].device)
