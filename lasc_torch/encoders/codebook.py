"""The base of the encoders whose dictionary is k-means centres and nothing more."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.bags import as_tensor
from lasc_torch.dictionary.base import usable_variance
from lasc_torch.dictionary.codebook import Codebook
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.state import EncoderState

_MOST_WORDS_TO_A_DESCRIPTOR = 256
# The same fall-off as LASC's, whose sigma is a quarter of the radius.
_SHARPNESS = 8


class CodebookEncoder(Encoder):
    """An encoder that codes each descriptor by its k nearest words."""

    after_fitting: ClassVar[tuple[str, ...]] = ("k",)

    dictionary: Codebook

    @classmethod
    def from_sklearn(cls, kmeans: Any, **settings: Any) -> Self:
        """Make a fitted encoder from scikit-learn's centres.

        Args:
            kmeans: A fitted `KMeans`, `MiniBatchKMeans` or `BisectingKMeans`. Its inertia gives the RMS
                distance to the nearest centre, which sets how soft a soft assignment is.
            **settings: The constructor's other arguments.

        Returns:
            The encoder, in float32 on the CPU.

        Example:
            >>> import lasc_torch as lt
            >>> from sklearn.cluster import KMeans
            >>> kmeans = KMeans(4, random_state=0).fit(torch.randn(100, 8).numpy())
            >>> lt.VLAD.from_sklearn(kmeans, power=0.5)(torch.randn(2, 30, 8)).shape
            torch.Size([2, 32])
        """
        if not all(hasattr(kmeans, name) for name in ("cluster_centers_", "inertia_", "labels_")):
            raise ValueError(
                f"{cls.__name__}.from_sklearn takes a fitted KMeans that has inertia_ and labels_; "
                f"got {kmeans!r:.60}"
            )
        centers = as_tensor(kmeans.cluster_centers_, "cluster_centers_")
        size, dim = centers.shape
        variance = torch.tensor(kmeans.inertia_ / (len(kmeans.labels_) * dim), dtype=torch.float64)
        encoder = cls(dim, size, **settings)
        with torch.no_grad():
            encoder.dictionary.centers.copy_(centers)
            encoder.dictionary.log_radius.copy_((usable_variance(variance, centers) * dim).log() / 2)
            encoder._follow_centers()
        return encoder._mark_fitted()

    def fitting_settings(self, others: Iterable[EncoderState] = ()) -> dict[str, Any]:
        settings = super().fitting_settings()
        # The default k could be more than the size.
        return settings | {"k": 1} if "k" in self.settings() else settings

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        self.dictionary.fit(points, seed, kmeans)
        self._follow_centers()

    def _follow_centers(self) -> None:
        """Set whatever else a subclass derives from new centres."""

    def _set_codebook(self, width: int, k: int = 1) -> None:
        self.k = checks.integer("k", k, 1, min(self.size, _MOST_WORDS_TO_A_DESCRIPTOR))
        self._set_shape(1, width, self.in_features)
        self.dictionary = Codebook(self.in_features, self.size, self.trainable)

    @property
    def _centers(self) -> Tensor:
        return self.dictionary.centers.to(self.dtype)

    @property
    def _radius(self) -> Tensor:
        return self.dictionary.log_radius.to(self.dtype).exp()

    def _assign(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The k nearest words and each one's share, both `(N, k)`. A NaN row's shares are NaN."""
        scores, indices = self._nearest(values, self._centers, self.k)
        return indices, (scores * (_SHARPNESS / self._radius.square())).softmax(1)
