"""What the presets of `ImageClassifier` are measured against."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

import lasc_torch as lt
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.encoders.symmetric_lasc import sift_poses
from lasc_torch.ops.rows import Rows
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.tasks.classify import presets
from lasc_torch.tasks.classify.stages import default_encoder, stages

_IMPROVED = {"power": 0.5, "block_norm": 0.0}


def improved_fisher_vector() -> lt.ImageClassifier:
    """256 Gaussians on 64 dimensions in eight cells, which is the size of the paper's LASC."""
    return lt.ImageClassifier(encoder=default_encoder(lt.DenseSIFT(), "fisher"))


class PosedFisherVector(lt.FisherVector):
    """The Fisher vector of SIFT descriptors together with their mirrored, or also turned, copies."""

    def __init__(self, in_features: int, n_components: int, *, n_poses: int, **settings: Any) -> None:
        super().__init__(in_features, n_components, **settings)
        self.n_poses = n_poses

    def fit_dictionary(self, points: Tensor, seed: int, kmeans: str) -> None:
        parts = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))]
        posed = [self._copies(part)[pose] for pose, part in enumerate(parts.chunk(self.n_poses))]
        super().fit_dictionary(torch.cat(posed), seed, kmeans)

    def _pool(self, rows: Rows) -> Tensor:
        pool = super()._pool
        return sum(pool(dataclasses.replace(rows, values=copy)) for copy in self._copies(rows.values))

    def _copies(self, values: Tensor) -> list[Tensor]:
        poses = sift_poses(values)
        return [poses.one_of(values, pose) for pose in range(self.n_poses)]


def fisher_vector_on_compact_streams(train: Sequence[Path]) -> lt.ImageClassifier:
    """`preset="compact"` with a Fisher vector of the same size in the place of each LASC."""
    features, lasc = stages("compact", None, None, Pictures(train, ImageSettings()).survey())
    streams = {}
    for name, stream in lasc.streams.items():
        dim = stream.encoder.in_features
        width = stream.encoder.subspace_dim
        size = stream.encoder.out_features // (2 * width + 1)
        n_poses = stream.encoder.size // size
        settings = {"pca_dim": width, "power": 0.5, "block_norm": 0.5}
        if name == "color":
            encoder = lt.FisherVector(dim, size, **settings)
        else:
            encoder = PosedFisherVector(dim, size, n_poses=n_poses, **settings)
        choices = (_IMPROVED, presets.NORMALIZATION, {"power": 1.0, "block_norm": 1.0})
        max_samples = stream.max_samples or stream.encoder.default_max_samples
        streams[name] = Stream(stream.features, encoder, stream.share, None, choices, max_samples)
    return lt.ImageClassifier(features, StreamEncoder(streams))


def linear_probe(backbone: lt.Backbone) -> lt.ImageClassifier:
    """The same SVM on the network's last average and its class token, side by side."""
    *_, (start, _), (_, stop) = backbone._channels()
    probe = Stream("network", lt.Average(stop - start), channels=(start, stop))
    return lt.ImageClassifier({"network": backbone}, StreamEncoder({"probe": probe}))


class RememberingBackbone(lt.Backbone):
    """It runs its network once on an image, however many splits and models ask."""

    remembered: ClassVar[dict[int, tuple[Tensor, Tensor]]] = {}

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        keys = [hash(image.numpy(force=True).tobytes()) for image in images]
        new = [row for row, key in enumerate(keys) if key not in self.remembered]
        if new:
            values, xy = super().describe(images[new])
            self.remembered.update({keys[row]: (each, xy) for row, each in zip(new, values, strict=True)})
        return torch.stack([self.remembered[key][0] for key in keys]), self.remembered[keys[0]][1]
