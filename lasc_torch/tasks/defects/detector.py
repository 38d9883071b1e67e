"""Finding defects, having seen only good images."""

import copy
import hashlib
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.progress import counted
from lasc_torch._support.resources import Device
from lasc_torch._support.seeds import seeded
from lasc_torch.bags import Bags
from lasc_torch.dictionary.subspaces import SmallClustersWarning
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.streams import ONLY
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, as_numpy, fits_afresh, seed_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sampling import fit_dictionaries
from lasc_torch.pipeline.sources import Batch
from lasc_torch.storage.forms import Stored
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, check_kind, check_same_dimension, image_list
from lasc_torch.tasks.defects import thresholds
from lasc_torch.tasks.defects.defaults import defect_encoder, defect_features
from lasc_torch.tasks.defects.maps import AnomalyModule, coarse_maps, enlarged

GOOD = 1
DEFECTIVE = -1

_N_FOLDS = 5
# Up to this many images, their descriptors are kept, and every image serves the threshold in its turn.
_MOST_IMAGES_IN_FOLDS = 500
_FEWEST_HELD_OUT = 200
_FEWEST_LEFT_IN = 250
# So many held-out images are to lie above the threshold, which then rests on no single one.
_IMAGES_ABOVE_THRESHOLD = 10
# Another good part differs from an image by more than its own mirror image does.
_MIRROR_MARGIN = 1.5


class _DetectorForm(TaskForm):
    """The encoder is stored as it was given: None chooses its sizes anew at each fit."""

    def stand_ins(self, model: Any) -> dict[str, Any]:
        return {"features": None}

    def stages(self, stored: Stored) -> dict[str, Any]:
        return {"features": stored.state["features_"]}


class AnomalyDetector(OutlierMixin, ImageTask):
    """Learn what good images look like, and find the places in other images that differ.

    A dictionary of affine subspaces is fitted on the good images' descriptors. A place's heat is its
    descriptor's distance from that dictionary, and an image's score comes from its hottest place. The
    threshold is set on good images that the dictionary which scored them had not seen.

    Images are paths, PIL images, arrays or tensors, of any sizes. The conventions are scikit-learn's:
    a higher score is more normal, 1 is good and -1 is a defect.

    Args:
        features: By default ResNet-18's `layer2` and `layer3` at 256 pixels, which is downloaded once.
        encoder: A `LASC`, whose sizes and `k` are used. By default they are chosen from how many
            descriptors there are. One that is already fitted keeps its dictionary, and then the images
            given to `fit` only set the threshold.
        false_alarm_rate: The share of new good images that may be called defective.
        max_size: Larger images are scaled down to this longer side. None keeps them as they are.
        value_range: The levels that stand for black and white, such as `(0, 4095)` for 12-bit data.
        bands: Which one or three bands to take from an image that has many, counted from 0.
        max_samples: The most descriptors that the dictionary is fitted on.
        device: CUDA by default, when present.
        random_state: Seeds the sample, the dictionary, and which images are held out.
        progress: Show progress bars on standard error.

    Attributes:
        features_: The copy of `features` that is in use.
        encoder_: The fitted `LASC`.
        threshold_: The distance from the dictionary above which a place is defective.
        false_alarm_rate_: The rate to expect at that threshold. It is above `false_alarm_rate` only if
            there were too few images.

    Example:
        >>> import lasc_torch as lt
        >>> good = torch.rand(30, 3, 32, 32) / 4
        >>> stained = good[0].clone()
        >>> stained[:, 8:16, 20:28] = 1
        >>> features = lt.Backbone(torch.nn.Conv2d(3, 8, 4, stride=4), sizes=(32,))
        >>> detector = AnomalyDetector(features).fit(good[1:])
        >>> detector.predict([stained])
        array([-1])
        >>> bool(detector.anomaly_maps([stained])[0][12, 24] > 1)
        True
    """

    encoder: LASC | None
    encoder_: LASC
    _form = _DetectorForm()

    def __init__(
        self,
        features: Features | None = None,
        encoder: LASC | None = None,
        *,
        false_alarm_rate: float = 0.05,
        max_size: int | None = 640,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int = 100_000,
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.false_alarm_rate = false_alarm_rate
        self.max_size = max_size
        self.value_range = value_range
        self.bands = bands
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(self, images: Images, labels: Array = None) -> Self:
        """Fit the dictionary and set the threshold. It warns if the images are too few for the rate.

        Args:
            images: Good images, from one to any number, of one product or of several.
            labels: Not needed. If given, 1 for a good image and -1 for one that is to be left out.

        Returns:
            This detector.
        """
        images = image_list(images)
        is_good = _is_good(labels, len(images))
        self._check_settings()
        self.features_ = copy.deepcopy(self._part("features"))
        if self.encoder is not None:
            check_same_dimension(self.features_, self.encoder)
        pictures = self._pictures(compress(images, is_good))
        pictures.survey()
        source = _without_copies(self._training_source(pictures))
        seed = seed_from(self.random_state)
        order = torch.randperm(len(source), generator=seeded(seed), device="cpu")
        self.encoder_, threshold = self._fit_stages(source.select(order.tolist()), seed)
        self._set_threshold(threshold)
        return self

    def calibrate(self, images: Images, labels: Array = None) -> Self:
        """Set the threshold again, and keep the dictionary.

        With good images alone, it is set for `false_alarm_rate`. With defective ones too, it is set where
        the sum of the false-alarm rate and the miss rate is least.

        Args:
            images: Images that `fit` has not seen.
            labels: For each, 1 if it is good and -1 if it is defective. By default all are good.

        Returns:
            This detector.
        """
        images = image_list(images)
        is_good = _is_good(labels, len(images))
        self._check_settings()
        peaks = -self.score_samples(images)
        if is_good.all():
            self._set_threshold(thresholds.threshold_for_rate(peaks, self.false_alarm_rate))
        else:
            self._set_threshold(thresholds.threshold_between(peaks[is_good], peaks[~is_good]))
        return self

    def score_samples(self, images: Images) -> NDArray[np.float32]:
        """Score images. Higher is more normal.

        Args:
            images: Any number of images.

        Returns:
            The negative of each one's largest distance from the dictionary, `(images,)`.
        """
        source = self._source(images)
        return -_peaks(self.encoder_, _bags(source.counted("Scoring", self.progress)))

    def decision_function(self, images: Images) -> NDArray[np.float32]:
        """Score images against the threshold.

        Args:
            images: Any number of images.

        Returns:
            `score_samples` less `offset_`, which is negative for a defect, `(images,)`.
        """
        return self.score_samples(images) - self.offset_

    def predict(self, images: Images) -> NDArray[np.int64]:
        """Give each image a verdict.

        Args:
            images: Any number of images.

        Returns:
            1 for a good image and -1 for a defective one, `(images,)`.
        """
        return np.where(self.decision_function(images) >= 0, GOOD, DEFECTIVE)

    def anomaly_maps(self, images: Images, *, full_size: bool = True) -> list[Array]:
        """Show where the defects are. An image is defective just if its map passes 1 somewhere.

        Args:
            images: Any number of images.
            full_size: If false, give the small square maps from which the full ones are enlarged.

        Returns:
            For each image its heat, `(H, W)`, in units of the threshold. It is a tensor for a tensor, and
            otherwise a NumPy array.
        """
        images = image_list(images)
        return [
            as_kind_of(enlarged(heat[None], *size)[0] if full_size else heat, image)
            for image, (heat, size) in zip(images, self._heat(images), strict=True)
        ]

    @torch.no_grad()
    @full_precision()
    def _heat(self, images: Images) -> list[tuple[Tensor, tuple[int, int]]]:
        """Each image's small map, in units of the threshold, and its own height and width."""
        source = self._source(images)
        maps = _coarse_maps(self.encoder_, _bags(source.counted("Scoring", self.progress)))
        return [
            (each / self.threshold_, source.pictures.full_sizes[place]) for place, each in enumerate(maps)
        ]

    def to_module(self) -> AnomalyModule:
        """The fitted detector as one module, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)` to their `score_samples`, `(B,)`, and their
            `anomaly_maps`, `(B, H, W)`.
        """
        check_is_fitted(self, "threshold_")
        module = AnomalyModule(self.features_, self.encoder_, self.max_size, self.threshold_)
        return module.to(self._device)

    @property
    def offset_(self) -> float:
        """The threshold on the scale of `score_samples`."""
        check_is_fitted(self, "threshold_")
        return -self.threshold_

    def _default_part(self, name: str) -> Any:
        return defect_features() if name == "features" else super()._default_part(name)

    def _check_settings(self) -> None:
        check_kind("features", self.features, Features)
        check_kind("encoder", self.encoder, LASC)
        checks.integer("max_samples", self.max_samples)
        if checks.between("false_alarm_rate", self.false_alarm_rate) in (0, 1):
            raise ValueError("false_alarm_rate must lie strictly between 0 and 1, such as 0.05 for 5%")
        if self.encoder is not None and self.encoder.subspace_dim == self.encoder.in_features:
            raise ValueError("the encoder's subspaces hold every descriptor; lower its subspace_dim")

    def _fit_stages(self, source: ImageSource, seed: int) -> tuple[LASC, thresholds.Threshold]:
        """The dictionary and the threshold, from images in a random order."""
        rate = self.false_alarm_rate
        n_wanted = max(_FEWEST_HELD_OUT, math.ceil(_IMAGES_ABOVE_THRESHOLD / rate))
        if self.encoder is not None and self.encoder.is_fitted:
            encoder, held_out = copy.deepcopy(self.encoder), source.split(n_wanted)[0]
        elif len(source) > _MOST_IMAGES_IN_FOLDS:
            source.keeping = "nothing"
            n_held_out = min(n_wanted, len(source) - _FEWEST_LEFT_IN)
            encoder = self._fit_dictionary(source.select(range(n_held_out, len(source))), seed, self.progress)
            held_out = source.select(range(n_held_out))
        else:
            encoder = self._fit_dictionary(source, seed, self.progress)
            if len(source) == 1:
                return encoder, _guessed_threshold(encoder, source)
            return encoder, thresholds.threshold_for_rate(self._out_of_fold_peaks(source, seed), rate)
        peaks = _peaks(encoder, _bags(held_out.counted("Setting the threshold", self.progress)))
        return encoder, thresholds.threshold_for_rate(peaks, rate)

    def _out_of_fold_peaks(self, source: ImageSource, seed: int) -> NDArray[np.float32]:
        """Each image's distance from a dictionary of the other folds.

        That has seen fewer images than the final one, so the threshold errs toward fewer false alarms.
        """
        rows = range(len(source))
        folds = [rows[first::_N_FOLDS] for first in rows[:_N_FOLDS]]
        peaks = []
        for fold in counted(folds, "Setting the threshold", len(source), self.progress):
            others = source.select(row for row in rows if row not in fold)
            encoder = self._fit_dictionary(others, seed, progress=False)
            peaks.append(_peaks(encoder, _bags(source.select(fold).batches())))
        return np.concatenate(peaks)

    def _fit_dictionary(self, source: ImageSource, seed: int, progress: bool) -> LASC:
        if self.encoder is None:
            n_descriptors = min(sum(source.lengths()), self.max_samples)
            encoder = defect_encoder(self.features_.out_features, n_descriptors)
        else:
            encoder = copy.deepcopy(self.encoder)
        # A rare kind of place makes a small cluster, which does no harm here.
        with warnings.catch_warnings(action="ignore", category=SmallClustersWarning):
            fit_dictionaries(encoder, source, seed=seed, max_samples=self.max_samples, progress=progress)
        return encoder

    def _set_threshold(self, threshold: thresholds.Threshold) -> None:
        if not threshold.distance > 0:
            raise ValueError("the good images lie exactly on the dictionary; give some that differ a little")
        # As a float32, like the distances, so that a map and a verdict round alike.
        self.threshold_ = float(np.float32(threshold.distance))
        self.false_alarm_rate_ = threshold.false_alarm_rate


def _bags(batches: Iterable[Batch]) -> Iterator[Bags]:
    return (batch.bags() for batch in batches)


def _coarse_maps(encoder: LASC, batches: Iterable[Bags]) -> Iterator[Tensor]:
    for bags in batches:
        yield from coarse_maps(encoder.to(bags.values.device), bags)


@torch.no_grad()
@full_precision()
def _peaks(encoder: LASC, batches: Iterable[Bags]) -> NDArray[np.float32]:
    """Each image's largest distance from the dictionary."""
    return as_numpy(torch.stack([coarse.max() for coarse in _coarse_maps(encoder, batches)]))


def _guessed_threshold(encoder: LASC, source: ImageSource) -> thresholds.Threshold:
    """With one image there is none to hold out, so its mirror image stands in for a second."""
    warnings.warn(
        "one good image is too few for any false-alarm rate, so the threshold is a guess, from its mirror "
        "image. Give more good images, now or to `calibrate`",
        stacklevel=2,
    )
    mirrored = source.extractors[ONLY]([source.pictures.load(source.places[0]).to(source.device).flip(-1)])
    return thresholds.Threshold(_MIRROR_MARGIN * float(_peaks(encoder, [mirrored])[0]), math.nan)


def _without_copies(source: ImageSource) -> ImageSource:
    """One of each set of identical images. A copy of a held-out image would lower the threshold."""
    glances = source.glances
    counts = Counter(glances)
    rows: dict[object, int] = {}
    for row, (place, seen) in enumerate(zip(source.places, glances, strict=True)):
        # Only images that look alike at a glance are compared.
        if counts[seen] == 1:
            rows[seen] = row
        else:
            pixels = as_numpy(source.pictures.load(place))
            rows.setdefault((seen, hashlib.sha256(pixels.tobytes()).digest()), row)
    return source.select(rows.values())


def _is_good(labels: Array, n_images: int) -> NDArray[np.bool_]:
    if labels is None:
        return np.ones(n_images, bool)
    labels = np.asarray(as_numpy(labels))
    if labels.shape != (n_images,):
        raise ValueError(f"there are {n_images:,} images, and labels of shape {labels.shape}; give one each")
    # 0 and 1, or False and True, mean the opposite in other tools.
    if labels.dtype.kind not in "if" or not np.isin(labels, (GOOD, DEFECTIVE)).all():
        raise ValueError("labels must be 1 for a good image and -1 for a defective one, as `predict` gives")
    if GOOD not in labels:
        raise ValueError("no image is labelled good, with 1; give at least one")
    return labels == GOOD
