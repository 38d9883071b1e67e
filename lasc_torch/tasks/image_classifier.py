"""Images to labels in one estimator."""

import copy
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.progress import counted
from lasc_torch._support.resources import Device, free_memory, require_disk, require_memory, resolve_device
from lasc_torch._support.seeds import random_rows, seeded
from lasc_torch.bags import Bags
from lasc_torch.data.images import ImageLike, is_path
from lasc_torch.data.loading import image_batches, require_readable
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.presets import build_encoder
from lasc_torch.features.base import Features
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.learning.estimator import Array, Seed, as_numpy, class_numbers, like, seed_from
from lasc_torch.learning.shards import Shards, regrouped, shard_rows, write_shard
from lasc_torch.svm.linear import LinearSVM, checked_labels

Images = Iterable[ImageLike]

C_GRID = (0.1, 1.0, 10.0, 100.0)
MOST_DICTIONARY_IMAGES = 2000


def _as_list(images: Images) -> list[ImageLike]:
    if is_path(images):
        what = (
            "folder; lt.class_folders lists one" if os.path.isdir(str(images)) else "path; put it in a list"
        )
        raise TypeError(f"expected a list of images, and got one {what}")
    listed = list(images)
    if not listed:
        raise ValueError("there are no images; give at least one")
    return listed


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Local features, an encoder and a linear SVM: by default dense SIFT and the paper's LASC.

    Images are paths, PIL images, arrays or tensors. Every file is tried before the long work starts.
    Training codes that would fill half the free memory go to the temporary folder.

    Args:
        features: `DenseSIFT()` by default, or a `Backbone`.
        encoder: By default LASC: 256 x 64 with eight cells on SIFT, small and with one cell on deep
            features. One that is already fitted keeps its dictionary.
        classifier: By default a `LinearSVM` that picks C by cross-validation.
        reducer: A stage between codes and classifier, such as `PCA(256)`.
        max_size: Larger images are scaled down to this longer side. None keeps them as they are.
        max_samples: The most descriptors that the dictionary is fitted on.
        device: CUDA by default, when present.
        progress: Show progress bars on standard error.

    Attributes:
        features_: The fitted copy of `features`. Likewise `encoder_`, `reducer_` and `classifier_`.
        classes_: The labels, sorted.
    """

    def __init__(
        self,
        features: Features | None = None,
        encoder: Encoder | None = None,
        classifier: LinearSVM | None = None,
        *,
        reducer: Any = None,
        max_size: int | None = 640,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.classifier = classifier
        self.reducer = reducer
        self.max_size = max_size
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state
        self.progress = progress

    def fit(self, images: Images, labels: Array = None, sample_weight: Array = None) -> Self:
        """Fit every stage. With no labels fit all but the classifier, which is enough to `transform`."""
        # A failure half-way must leave the earlier fit as it was.
        trial = copy.copy(self)
        trial._fit(_as_list(images), labels, sample_weight)
        self.__dict__.update(trial.__dict__)
        return self

    def _fit(self, images: list[ImageLike], labels: Array, sample_weight: Array) -> None:
        device, seed = resolve_device(self.device), seed_from(self.random_state)
        self._set_stages(seed, with_classifier=labels is not None)
        if labels is not None and (labels := checked_labels(labels, len(images))).ndim == 1:
            class_numbers(labels, torch.device("cpu"))
        needs_codes = self.classifier_ is not None or self.reducer_ is not None
        size = 4 * len(images) * self.encoder_.out_features * needs_codes
        on_disk = size > free_memory(device) / 2
        if on_disk:
            remedy = "point TMPDIR at a larger disk, or use a smaller dictionary or pyramid"
            require_disk("the training codes", size, Path(tempfile.gettempdir()), remedy)
        require_readable(images)
        if not self.encoder_.is_fitted:
            chosen = random_rows(torch.arange(len(images)), MOST_DICTIONARY_IMAGES, seeded(seed))
            bags = self._bags([images[i] for i in chosen], "Sampling descriptors")
            self.encoder_.to(device).fit_batches(bags, seed=seed, max_samples=self.max_samples)
        if not needs_codes:
            return
        with self._training_codes(images, on_disk) as codes:
            if self.reducer_ is not None:
                codes = self._fit_reducer(codes, labels, seed)
            if self.classifier_ is not None:
                self.classifier_.fit(codes, labels, sample_weight)

    def _set_stages(self, seed: int, with_classifier: bool) -> None:
        if self.max_size is not None:
            checks.integer("max_size", self.max_size)
        for name, kind in (("features", Features), ("encoder", Encoder), ("classifier", LinearSVM)):
            if not isinstance(getattr(self, name), kind | None):
                raise TypeError(f"{name} must be None or one of lasc_torch's {kind.__name__} objects")
        self.features_ = copy.deepcopy(self.features) or DenseSIFT()
        dim, deep = self.features_.out_features, not isinstance(self.features_, DenseSIFT)
        self.encoder_ = copy.deepcopy(self.encoder) or build_encoder("lasc", dim, deep)
        if self.encoder_.in_features != dim:
            raise ValueError(
                f"the features have D={dim} but the encoder has in_features={self.encoder_.in_features}; "
                f"build it with in_features={dim}"
            )
        self.reducer_: Any = None if self.reducer is None else clone(self.reducer)
        self.classifier_: LinearSVM | None = None
        if with_classifier:
            self.classifier_ = clone(self.classifier or LinearSVM(C_GRID, random_state=seed))
            self.classifier_._check_settings()

    @contextmanager
    def _training_codes(self, images: Sequence[ImageLike], on_disk: bool) -> Iterator[Shards]:
        device, codes = resolve_device(self.device), self._codes(images)
        if not on_disk:
            yield Shards(list(regrouped(codes, len(images))), device)
            return
        with tempfile.TemporaryDirectory(prefix="lasc-codes-") as folder:
            blocks = enumerate(regrouped(codes, shard_rows(self.encoder_.out_features)))
            yield Shards([write_shard(Path(folder, f"{i}.npy"), block) for i, block in blocks], device)

    def _fit_reducer(self, codes: Shards, labels: Array, seed: int) -> Shards:
        """Codes on disk are fitted through as large a random part of them as memory holds."""
        n, width = codes.shape
        if len(codes.blocks) == 1:
            self.reducer_.fit(codes.block(0), labels)
        else:
            kept = random_rows(torch.arange(n), free_memory(codes.device) // (16 * width), seeded(seed))
            wanted = torch.zeros(n, dtype=torch.bool).index_fill_(0, kept, True)
            parts = (block[wanted[span]] for span, block in zip(codes.spans, codes, strict=True))
            sample = next(regrouped(parts, len(kept)))
            self.reducer_.fit(sample, labels if labels is None else labels[kept.numpy()])
        return Shards([self.reducer_.transform(block) for block in codes], codes.device)

    def _bags(self, images: Sequence[ImageLike], title: str) -> Iterator[Bags]:
        device = resolve_device(self.device)
        batches = counted(image_batches(images, self.max_size, device), title, len(images), self.progress)
        return map(self.features_.to(device), batches)

    @torch.no_grad()
    def _codes(self, images: Sequence[ImageLike]) -> Iterator[Tensor]:
        encoder = self.encoder_.to(resolve_device(self.device))
        for bags in self._bags(images, "Encoding"):
            yield encoder(bags).float()

    def transform_batches(self, images: Images) -> Iterator[Tensor]:
        """The codes as tensors on the device, in order, a few images at a time."""
        check_is_fitted(self, "encoder_")
        require_readable(images := _as_list(images))
        # Blocks large enough that reading the next stage's weights is not the main cost.
        size = min(len(images), max(1, shard_rows(self.encoder_.out_features) // 4))
        blocks = regrouped(self._codes(images), size)
        return blocks if self.reducer_ is None else map(self.reducer_.transform, blocks)

    def transform(self, images: Images) -> Array:
        """The codes, `(images, features)`: a tensor for tensors, and a NumPy array otherwise."""
        check_is_fitted(self, "encoder_")
        images = _as_list(images)
        device = images[0].device if isinstance(images[0], Tensor) else torch.device("cpu")
        if self.reducer_ is None:
            size = 4 * len(images) * self.encoder_.out_features
            require_memory("the codes", size, device, "stream them with transform_batches or lasc encode")
        blocks = (block.to(device) for block in self.transform_batches(images))
        return like(next(regrouped(blocks, len(images))), images[0])

    def decision_function(self, images: Images) -> Array:
        """The SVM's scores, as a NumPy array."""
        return self._streamed(self._fitted_classifier.decision_function, images)

    def predict(self, images: Images) -> Array:
        """The labels, as a NumPy array. Only a few codes are in memory at a time."""
        return self._streamed(self._fitted_classifier.predict, images)

    def _streamed(self, method: Callable[[Tensor], Array], images: Images) -> Array:
        return np.concatenate([as_numpy(method(codes)) for codes in self.transform_batches(images)])

    @property
    def classes_(self) -> Array:
        return self._fitted_classifier.classes_

    @property
    def _fitted_classifier(self) -> LinearSVM:
        check_is_fitted(self, "encoder_")
        if self.classifier_ is None:
            raise NotFittedError("this model was fitted without labels: it can encode, but not classify")
        return self.classifier_
