"""The layer that `replace_pooling` adds: from a network's inner layer to a code beside its own pooling."""

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lasc_torch.dictionary.kmeans import SmallClustersWarning
from lasc_torch.encoders import state_dicts
from lasc_torch.encoders.lasc import LASC
from lasc_torch.heads.sites import Site

_N_SUBSPACES = 16
_SUBSPACE_DIM = 64
_SHARE = 0.8
_MOST_SAMPLES = 50_000


class Pooling(nn.Module):
    """Appends the code of a layer's descriptors, at unit length each, to the network's pooled features."""

    scale: Tensor
    """The code's length. It follows that of the pooled features, so that one learning rate suits both."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site
        subspace_dim = min(site.dim, _SUBSPACE_DIM)
        self.encoder = LASC(
            site.dim, _N_SUBSPACES, subspace_dim, 2, whiten=False, orders=(1,), block_norm=0.75
        )
        self.register_buffer("scale", torch.ones(()))

    def forward(self, pooled: Tensor, inner: Tensor) -> Tensor:
        """From `(B, D)`, or a map `(B, D, H, W)`, and the layer's output to `(B, D + code, ...)`."""
        code = (self.scale * self.encoder(self._descriptors(inner))).to(pooled.dtype)
        if pooled.ndim == 4:
            code = code[:, :, None, None].expand(-1, -1, *pooled.shape[2:])
        return torch.cat([pooled, code], 1)

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]], seed: int) -> None:
        """Fit the dictionary and the scale on batches of `forward`'s arguments."""
        squares = []

        def descriptors() -> Iterator[Tensor]:
            count = 0
            for pooled, inner in batches:
                squares.append(pooled.float().square().sum(1).reshape(len(pooled), -1).mean(1))
                tokens = self._descriptors(inner)
                count += tokens.shape[:2].numel()
                yield tokens
            if count < _N_SUBSPACES:
                raise ValueError(f"{self.site.layer!r} has only {count} places in these images; give more")

        # The user did not choose these sizes.
        with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
            self.encoder.fit_batches(descriptors(), seed=seed, max_samples=_MOST_SAMPLES, kmeans="torch")
        self.scale.copy_(_SHARE * torch.cat(squares).mean().sqrt())

    def _descriptors(self, inner: Tensor) -> Tensor:
        tokens = inner.movedim(self.site.channel_axis, -1).flatten(1, -2)
        return F.normalize(tokens.to(self.encoder.dtype), dim=2, eps=1e-6)

    def extra_repr(self) -> str:
        return f"from {self.site.layer!r} to {self.site.classifier!r}"

    def get_extra_state(self) -> Tensor:
        return state_dicts.as_record(self._settings(), self.scale)

    def set_extra_state(self, state: Any) -> None:
        state_dicts.check_record(state, self._settings(), f"this model, which reads {self.site.layer!r},")

    def _settings(self) -> dict[str, Any]:
        # transformers renames its modules from one version to the next, but does not number them anew.
        return {"layer": ".".join(re.findall(r"\d+", self.site.layer))}
