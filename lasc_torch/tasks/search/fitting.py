"""Fit an index's two dictionaries: that of its codes, and that of its tokens."""

import math
import statistics
import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.seeds import random_places, seeded
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.dictionary.kmeans import SmallClustersWarning, cluster_sizes, partition
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import ONLY
from lasc_torch.learning.estimator import seed_from
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import even_quota, fit_dictionaries
from lasc_torch.tasks.search.catalog import Change, Entry
from lasc_torch.tasks.search.codec import MOST_SIDE, TokenCodec, cell_means
from lasc_torch.tasks.search.contents import Contents
from lasc_torch.tasks.search.describing import Coder
from lasc_torch.tasks.search.folder import new_store_name
from lasc_torch.tasks.search.identity import with_digest
from lasc_torch.tasks.search.store import Records

if TYPE_CHECKING:
    from lasc_torch.tasks.search.index import ImageIndex

_FEW_IMAGES = 30
_MOST_DRAWN_IN = 0.7
_IMAGES_FOR_A_CODEC = 200


def fitted_contents(
    index: "ImageIndex", encoder: Encoder, source: ImageSource, entries: list[Entry], n_fitted: int
) -> Contents:
    """Fit the dictionaries, and encode the first rows.

    Args:
        index: Its settings are used.
        encoder: It is fitted in place, unless `n_fitted` is 0.
        source: The surveyed images to fit on.
        entries: Those of the first of them, which become the rows.
        n_fitted: How many images the dictionaries stand for.
    """
    seed = seed_from(index.random_state)
    if n_fitted:
        _fit_encoder(encoder, source, seed, index.max_samples, index.progress)
    contents = Contents.empty(Coder(encoder, _fitted_codec(source, seed)), new_store_name(), n_fitted)
    records = Records.joined(contents.coder.records(source.select(range(len(entries))), index.progress))
    contents.gallery.change(Change.adding(map_in_threads(with_digest, entries)), *records)
    return contents


def _fit_encoder(
    encoder: Encoder, source: ImageSource, seed: int, max_samples: int | None, progress: bool
) -> None:
    if len(source) >= _FEW_IMAGES:
        fit_dictionaries(encoder, source, seed=seed, max_samples=max_samples, progress=progress)
        return
    size = encoder.default_max_samples if max_samples is None else max_samples
    quota = even_quota(source.lengths(), checks.integer("max_samples", size, encoder.size))
    generator = seeded(seed)
    samples = [next(image.batches()).sample(ONLY, quota, generator) for image in source.split(1)]
    # So few images make small clusters, and a refit is the remedy.
    with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
        encoder.to(source.device).fit(_drawn_in(samples, encoder.size, seed), seed=seed, max_samples=size)


def _drawn_in(samples: list[Tensor], n_clusters: int, seed: int) -> Tensor:
    """Each image's descriptors, with every cluster that one image has to itself moved toward their mean.

    About such a cluster's own centre the image's residuals would add up to nothing, and its code be noise.
    """
    points = torch.cat(samples)
    if len(points) < n_clusters or not points.isfinite().all():
        return points
    labels = partition(points, n_clusters, seed, "torch")[1]
    counts = torch.stack([cluster_sizes(each, n_clusters) for each in labels.split(list(map(len, samples)))])
    ownership = (counts / counts.sum(0).clamp(min=1)).square().sum(0)
    return points.lerp(points.mean(0), _MOST_DRAWN_IN * ownership[labels, None].to(points.dtype) ** 2)


def _fitted_codec(source: ImageSource, seed: int) -> TokenCodec:
    """A codec for the tokens of a surveyed source, with about a cell for each of an image's descriptors."""
    some = source.select(random_places(len(source), _IMAGES_FOR_A_CODEC, seeded(seed)).tolist())
    lengths = [length for length in some.lengths() if length] or [1]
    side = min(MOST_SIDE, round(math.sqrt(statistics.median(lengths))))
    cells = (cell_means(batch.bags(for_a_sample=True), side) for batch in some.batches())
    return TokenCodec.fitted(torch.cat([means[is_filled] for means, is_filled in cells]), side, seed)
