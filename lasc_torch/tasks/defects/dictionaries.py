"""The dictionaries of one fit: that of all the images, and those that leave some out for the threshold."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from lasc_torch.dictionary.kmeans import SmallClustersWarning, searching_in
from lasc_torch.dictionary.left_out import MOST_SCATTER_NUMBERS, SharedClusters
from lasc_torch.encoders.fitting import even_sample
from lasc_torch.encoders.lasc import LASC
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import Need, Sample, fit_dictionaries


class Dictionaries:
    """Fits each encoder anew, on the images of `source` or on some of them.

    Args:
        blank_for: Makes the encoder that is to be fitted on some images.
        source: The images.
        max_samples: The most descriptors to fit on.
        seed: Decides the sample and k-means.
        progress: Show a bar on standard error.
    """

    def __init__(
        self,
        blank_for: Callable[[ImageSource], LASC],
        source: ImageSource,
        max_samples: int,
        seed: int,
        progress: bool,
    ) -> None:
        self.blank_for = blank_for
        self.source = source
        self.max_samples = max_samples
        self.seed = seed
        self.progress = progress

    def of_all(self) -> LASC:
        """The encoder of all the images."""
        return self._fitted(self.source, self.progress)

    def without(self, places: Sequence[int]) -> LASC:
        """An encoder, good for distances, of the images that are not at these places."""
        rows = [row for row, place in enumerate(self.source.places) if place not in places]
        return self._fitted(self.source.select(rows), progress=False)

    def with_shared_clusters(self) -> "Dictionaries":
        """The same from one k-means, if memory allows. The encoders must need only that and PCA."""
        blank = self.blank_for(self.source)
        return _Sharing(self, blank) if _may_share(blank) else self

    def _fitted(self, source: ImageSource, progress: bool) -> LASC:
        encoder = self.blank_for(source)
        with _allowing_small_clusters():
            fit_dictionaries(encoder, source, seed=self.seed, max_samples=self.max_samples, progress=progress)
        return encoder


class _Sharing(Dictionaries):
    """An image that is left out has helped to place the borders between clusters, and nothing else."""

    @torch.no_grad()
    def __init__(self, apart: Dictionaries, blank: LASC) -> None:
        super().__init__(apart.blank_for, apart.source, apart.max_samples, apart.seed, apart.progress)
        sample = Sample.plan(self.source, [Need(self.max_samples)], self.seed)
        places = [place for part in sample.parts for place in part.places]
        length_at = dict(zip(self.source.places, self.source.lengths(), strict=True))
        counts = [min(length_at[place], sample.quotas[0]) for place in places]
        batches = (rows.float() for [rows] in sample.draw(self.progress))
        points = even_sample(batches, max(1, sum(counts)), blank.size, self.seed)[: self.max_samples]
        self._place_of_row = _on_the_host(places).repeat_interleave(_on_the_host(counts))[: self.max_samples]
        self._blank = blank
        with _allowing_small_clusters(), searching_in(blank.precision):
            self._clusters = SharedClusters(points, blank.size, self.seed)

    def of_all(self) -> LASC:
        return _of_all_points(self._blank, self._clusters)

    def without(self, places: Sequence[int]) -> LASC:
        is_left_out = torch.isin(self._place_of_row, _on_the_host(places))
        if is_left_out.all():
            return super().without(places)
        return _leaving_out(self._blank, self._clusters, is_left_out.to(self.source.device))[0]


def quickly_fitted(blank: LASC, points: Tensor, seed: int) -> LASC:
    """An encoder of these sizes for `(N, D)` points, by no more than k-means and PCA."""
    with _allowing_small_clusters():
        if not _may_share(blank):
            return blank.to(points.device).fit(points, seed=seed)
        return _of_all_points(blank, SharedClusters(points, blank.size, seed))


def _may_share(blank: LASC) -> bool:
    return blank.size * blank.in_features**2 <= MOST_SCATTER_NUMBERS


def _of_all_points(blank: LASC, clusters: SharedClusters) -> LASC:
    encoder, variance = _leaving_out(blank, clusters, torch.zeros_like(clusters.labels, dtype=torch.bool))
    encoder._fit_widths(clusters.points, variance, clusters.seed)
    return encoder


def _leaving_out(blank: LASC, clusters: SharedClusters, rows: Tensor) -> tuple[LASC, Tensor]:
    """The encoder, and the mean variance within its clusters."""
    centers, pca = clusters.without(rows, blank.subspace_dim, blank.shrinkage)
    encoder = blank.with_settings(n_subspaces=len(centers), k=min(blank.k, len(centers)))
    encoder.to(centers.device).dictionary.take(centers, pca)
    return encoder._mark_fitted(), pca.mean_variance


def _allowing_small_clusters() -> AbstractContextManager[Any]:
    """A rare kind of place makes a small cluster, which does no harm here."""
    return warnings.catch_warnings(action="ignore", category=SmallClustersWarning)


def _on_the_host(numbers: Sequence[int]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")
