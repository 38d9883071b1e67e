"""The dictionaries of one fit: that of all the images, and those that leave some out for the threshold."""

import copy
import warnings
from collections.abc import Sequence

import torch

from lasc_torch.dictionary.kmeans import SmallClustersWarning, searching_in
from lasc_torch.dictionary.left_out import MOST_SCATTER_NUMBERS, SharedClusters
from lasc_torch.encoders.fitting import even_sample
from lasc_torch.encoders.lasc import LASC
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import Need, Sample, fit_dictionaries


class Dictionaries:
    """Fits copies of `blank` on the images of `source`, or on some of them.

    Args:
        blank: The encoder to copy.
        source: The images.
        max_samples: The most descriptors to fit on.
        seed: Decides the sample and k-means.
        shares_clusters: Whether the copies may share one k-means. `blank` must then need only that and PCA.
        progress: Show a bar on standard error.
    """

    def __init__(
        self,
        blank: LASC,
        source: ImageSource,
        max_samples: int,
        seed: int,
        shares_clusters: bool,
        progress: bool,
    ) -> None:
        self.blank = blank
        self.source = source
        self.max_samples = max_samples
        self.seed = seed
        self.progress = progress
        self._clusters = None
        if shares_clusters and blank.size * blank.in_features**2 <= MOST_SCATTER_NUMBERS:
            self._share_clusters()

    def of_all(self) -> LASC:
        """The encoder of all the images."""
        encoder = self.without([], self.progress)
        if self._clusters is not None:
            encoder._fit_widths(self._clusters.points, self._mean_variance, self.seed)
        return encoder

    def without(self, places: Sequence[int], progress: bool = False) -> LASC:
        """An encoder, good for distances, that has learnt nothing from the images at these places."""
        if self._clusters is not None:
            is_left_out = torch.isin(
                self._place_of_row, torch.tensor(places, dtype=torch.int64, device="cpu")
            )
            if not is_left_out.all():
                return self._from_shared_clusters(self._clusters, is_left_out.to(self.source.device))
        encoder = copy.deepcopy(self.blank)
        source = self.source.select(
            row for row, place in enumerate(self.source.places) if place not in places
        )
        # A rare kind of place makes a small cluster, which does no harm here.
        with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
            fit_dictionaries(encoder, source, seed=self.seed, max_samples=self.max_samples, progress=progress)
        return encoder

    @torch.no_grad()
    def _share_clusters(self) -> None:
        sample = Sample.plan(self.source, [Need(self.max_samples)], self.seed)
        places = [place for part in sample.parts for place in part.places]
        length_at = dict(zip(self.source.places, self.source.lengths(), strict=True))
        counts = [min(length_at[place], sample.quotas[0]) for place in places]
        batches = (rows.float() for [rows] in sample.draw(self.progress))
        points = even_sample(batches, max(1, sum(counts)), self.blank.size, self.seed)[: self.max_samples]
        as_tensors = (torch.tensor(each, device="cpu") for each in (places, counts))
        self._place_of_row = torch.repeat_interleave(*as_tensors)[: self.max_samples]
        with (
            warnings.catch_warnings(action="ignore", category=SmallClustersWarning),
            searching_in(self.blank.precision),
        ):
            self._clusters = SharedClusters(points, self.blank.size, self.seed)

    def _from_shared_clusters(self, clusters: SharedClusters, is_left_out: torch.Tensor) -> LASC:
        centers, pca = clusters.without(is_left_out, self.blank.subspace_dim, self.blank.shrinkage)
        self._mean_variance = pca.mean_variance
        encoder = self.blank.with_settings(n_subspaces=len(centers), k=min(self.blank.k, len(centers)))
        encoder.to(centers.device).dictionary.take(centers, pca)
        return encoder._mark_fitted()
