"""The base of the encoders whose dictionary is k-means centres and nothing more."""

from torch import Tensor

from lasc_torch._support import checks
from lasc_torch.dictionary.codebook import Codebook
from lasc_torch.encoders.base import Encoder


class CodebookEncoder(Encoder):
    dictionary: Codebook

    def _set_codebook(self, width: int, k: int = 1) -> None:
        self.k = checks.integer("k", k, 1, min(self.size, 256))
        self._set_shape(1, width, self.in_features)
        self.dictionary = Codebook(self.in_features, self.size, self.trainable)

    @property
    def _centers(self) -> Tensor:
        return self.dictionary.centers.to(self.dtype)

    @property
    def _radius(self) -> Tensor:
        return self.dictionary.log_radius.to(self.dtype).exp()

    def _assign(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The k nearest words, and shares that fall off as LASC's do. A NaN row's shares are NaN."""
        scores, indices = self._nearest(values, self._centers, self.k)
        return indices, (scores * (8 / self._radius.square())).softmax(1)

    def _fit(self, points: Tensor, seed: int, kmeans_backend: str) -> None:
        self.dictionary.fit(points, seed, kmeans_backend)
