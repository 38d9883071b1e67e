"""Finding defects, having seen only good images."""

import copy
import math
import warnings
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
from lasc_torch.data.images.image import ImageLike, is_path
from lasc_torch.data.images.loading import map_in_threads
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, as_numpy, fits_afresh, seed_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageBatch, ImageSource
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.pipeline.sampling import MOST_SAMPLED_BAGS
from lasc_torch.pipeline.sources import Batch
from lasc_torch.storage.forms import Stored
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, check_kind, check_same_dimension, image_list
from lasc_torch.tasks.defects import thresholds
from lasc_torch.tasks.defects.defaults import defect_encoder, defect_features
from lasc_torch.tasks.defects.dictionaries import Dictionaries
from lasc_torch.tasks.defects.maps import AnomalyModule, coarse_maps, enlarged, of_blanks, unit_of
from lasc_torch.tasks.defects.screening import (
    MEAN,
    PEAK,
    alike,
    fingerprint,
    first_frames,
    stand_out,
    stand_out_all_over,
)

GOOD = 1
DEFECTIVE = -1

_N_FOLDS = 5
# With fewer parts each one shapes the k-means, and would seem nearer than it is when held out.
_FEWEST_TO_SHARE_CLUSTERS = 16
# Up to this many parts, their descriptors are kept, and every part serves the threshold in its turn.
_MOST_IMAGES_IN_FOLDS = 500
_FEWEST_HELD_OUT = 200
_FEWEST_LEFT_IN = 250
# So many held-out images are to lie above the threshold, which then rests on no single one.
_IMAGES_ABOVE_THRESHOLD = 10
# Another product's image is at least so much farther from a dictionary that has seen none of its kind.
_KINSHIP = 1.6
_MOST_NAMED = 10
_NO_VERDICTS = (
    "no verdicts, as it was fitted on one good part and had none to hold out. Give images of other good "
    "parts to `fit` or `calibrate`; if near copies do show different parts, fit with distinct_parts=True "
    "(--distinct-parts)"
)

Rows = NDArray[np.int64]
Fingerprints = list[NDArray[np.uint8]] | None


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
    threshold is set on good parts of which the dictionary that scored them had seen no image. A frame that
    shows nothing, such as a black one, is a defect.

    Images are paths, PIL images, arrays or tensors, of any sizes. The conventions are scikit-learn's:
    a higher score is more normal, 1 is good and -1 is a defect.

    Args:
        features: By default ResNet-18's `layer2` and `layer3` at 256 pixels, which is downloaded once.
        encoder: A `LASC`, whose sizes and `k` are used. By default they are chosen from how many
            descriptors there are. One that is already fitted keeps its dictionary, and then the images
            given to `fit` only set the threshold.
        false_alarm_rate: The share of new good images that may be called defective.
        distinct_parts: Take each image for another part, however alike they are. By default near copies,
            such as frames of one part, are held out together and count once. Exact copies always do.
        max_size: Larger images are scaled down to this longer side. None keeps them as they are.
        value_range: The levels that stand for black and white, such as `(0, 4095)` for 12-bit data.
        bands: Which one or three bands to take from an image that has many, counted from 0.
        max_samples: The most descriptors that the dictionary is fitted on.
        precision: `"auto"` runs the default network in bfloat16, where the device has the instructions. It
            leaves a stage that was given as it is, unless that says `"auto"` too. `"float32"`, `"tf32"`,
            `"bfloat16"` and `"int8"` hold for every stage; with the last two a network takes bfloat16.
        device: CUDA by default, when present.
        random_state: Seeds the sample, the dictionary, and which images are held out.
        progress: Show progress bars on standard error.

    Attributes:
        features_: The copy of `features` that is in use.
        encoder_: The fitted `LASC`.
        threshold_: The distance from the dictionary above which a place is defective. After a fit on one
            part it is NaN, and there are scores and maps but no verdicts.
        false_alarm_rate_: The rate to expect at that threshold. It is above `false_alarm_rate` if there
            were too few parts, and may be after `calibrate` with defects.
        set_aside_: The places of the strays among the images given to `fit`, or since to `calibrate`.
        fingerprints_: 576 bytes for each image that was learnt or set aside, by which it is known again.
        held_out_distances_: For each of those, the largest distance of its part when held out, or NaN.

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
    _widens_range = False

    def __init__(
        self,
        features: Features | None = None,
        encoder: LASC | None = None,
        *,
        false_alarm_rate: float = 0.05,
        distinct_parts: bool = False,
        max_size: int | None = 640,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int = 100_000,
        precision: str = "auto",
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.false_alarm_rate = false_alarm_rate
        self.distinct_parts = distinct_parts
        self.max_size = max_size
        self.value_range = value_range
        self.bands = bands
        self.max_samples = max_samples
        self.precision = precision
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(self, images: Images, labels: Array = None) -> Self:
        """Fit the dictionary and set the threshold.

        A stray, which is blank or unlike all the other images, is set aside and named in a warning.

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
        set_precision(self.precision, self.features_, None, self._device)
        pictures = self._pictures(compress(images, is_good))
        pictures.survey(device=self._device)
        source = self._training_source(pictures)
        digests, blanks = source.digests, source.blanks()
        # The last place of each image, in the order of the first.
        places = list({digest: place for place, digest in enumerate(digests) if place not in blanks}.values())
        seed = seed_from(self.random_state)
        order = torch.randperm(len(places), generator=seeded(seed), device="cpu")
        peaks, strays = self._fit_stages(source.select(places).select(order.tolist()), seed)
        of_strays = {digests[place] for place in (*blanks, *strays)}
        self._set_aside(images, np.flatnonzero(is_good)[[digest in of_strays for digest in digests]])
        self.threshold_ = self.false_alarm_rate_ = math.nan
        if len(peaks):
            self._set_threshold(thresholds.threshold_for_rate(peaks, self.false_alarm_rate))
        else:
            warnings.warn(f"the detector gives scores and maps, but {_NO_VERDICTS}", stacklevel=2)
        return self

    def calibrate(self, images: Images, labels: Array = None) -> Self:
        """Set the threshold again, and keep the dictionary.

        With good images alone, it is set for `false_alarm_rate`. With defective ones too, it is set where
        the sum of the false-alarm rate and the miss rate is least. As in `fit`, near copies count once and
        strays are set aside. A good part that `fit` saw counts with the score that it had when held out.

        Args:
            images: Good images, and perhaps defective ones.
            labels: For each, 1 if it is good and -1 if it is defective. By default all are good.

        Returns:
            This detector.
        """
        images = image_list(images)
        is_good = _is_good(labels, len(images))
        self._check_settings()
        source = self._source(images)
        fingerprints: list[NDArray[np.uint8]] = []
        heat = _heat_of(_maps(self.encoder_, source.counted("Scoring", self.progress), fingerprints))
        # A blank is a defect at any threshold, and so says nothing of where that belongs.
        is_blank = np.isin(range(len(images)), list(source.blanks()))
        good, defective = np.flatnonzero(is_good & ~is_blank), np.flatnonzero(~is_good & ~is_blank)
        peaks, is_stray = self._good_peaks(heat[good], np.stack(fingerprints)[good])
        defective = defective[np.unique(np.stack(fingerprints)[defective], axis=0, return_index=True)[1]]
        if len(defective):
            self._set_threshold(thresholds.threshold_between(peaks, heat[defective, PEAK]))
        else:
            self._set_threshold(thresholds.threshold_for_rate(peaks, self.false_alarm_rate))
        self._set_aside(images, np.union1d(good[is_stray], np.flatnonzero(is_good & is_blank)))
        return self

    def score_samples(self, images: Images) -> NDArray[np.float32]:
        """Score images. Higher is more normal.

        Args:
            images: Any number of images.

        Returns:
            The negative of each one's largest distance from the dictionary, `(images,)`.
        """
        source = self._source(images)
        maps = _maps(self.encoder_, source.counted("Scoring", self.progress))
        peaks = torch.cat([block.amax((1, 2), keepdim=True) for block in maps]).cpu()
        for row in source.blanks():
            peaks[row] = of_blanks(peaks[row], self.threshold_)
        return -as_numpy(peaks.flatten())

    def decision_function(self, images: Images) -> NDArray[np.float32]:
        """Score images against the threshold.

        Args:
            images: Any number of images.

        Returns:
            `score_samples` less `offset_`, which is negative for a defect, `(images,)`.
        """
        if math.isnan(self.offset_):
            raise ValueError(f"this detector gives {_NO_VERDICTS}")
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
            For each image its heat, `(H, W)`, in units of the threshold if there is one. It is a tensor for
            a tensor, and otherwise a NumPy array.
        """
        images = image_list(images)
        return [
            as_kind_of(enlarged(heat[None], *size)[0] if full_size else heat, image)
            for image, (heat, size) in zip(images, self._heat(images), strict=True)
        ]

    def _heat(
        self, images: Images, fingerprints: Fingerprints = None
    ) -> list[tuple[Tensor, tuple[int, int]]]:
        """Each image's small map, in units of the threshold, and its own height and width."""
        source = self._source(images)
        blocks = list(_maps(self.encoder_, source.counted("Scoring", self.progress), fingerprints))
        # They are small, and come to the host at once, unless the user's own tensors lie on a GPU.
        if all(not isinstance(image, Tensor) or image.is_cpu for image in source.images):
            parts = (
                torch.cat([block.flatten() for block in blocks])
                .cpu()
                .split([each.numel() for each in blocks])
            )
            blocks = [part.view(block.shape) for part, block in zip(parts, blocks, strict=True)]
        maps = [each for block in blocks for each in block]
        for row in source.blanks():
            maps[row] = of_blanks(maps[row], self.threshold_)
        unit = unit_of(self.threshold_)
        return [(each / unit, source.pictures.full_sizes[place]) for place, each in enumerate(maps)]

    def to_module(self) -> AnomalyModule:
        """The fitted detector as one module, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)` to their `score_samples`, `(B,)`, and their
            `anomaly_maps`, `(B, H, W)`.
        """
        check_is_fitted(self, "threshold_")
        module = AnomalyModule(self.features_, self.encoder_, self.max_size, self.threshold_)
        return self._with_range(module).to(self._device)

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

    def _fit_stages(self, source: ImageSource, seed: int) -> tuple[NDArray[np.float32], list[int]]:
        """Fit on images in a random order, and give the held-out parts' peaks and the strays' places."""
        n_wanted = max(_FEWEST_HELD_OUT, math.ceil(_IMAGES_ABOVE_THRESHOLD / self.false_alarm_rate))
        source = source.split(n_wanted + MOST_SAMPLED_BAGS)[0]
        load = source.pictures.load
        fingerprints = np.stack(list(map_in_threads(lambda place: fingerprint(load(place)), source.places)))
        is_near = alike(fingerprints, self.distinct_parts)
        firsts = first_frames(is_near)
        parts = np.unique(firsts)
        is_learnt = np.ones(len(source), bool)
        heat = np.full((len(source), 2), np.nan, np.float32)

        title = "Setting the threshold"
        if self.encoder is not None and self.encoder.is_fitted:
            self.encoder_, parts = copy.deepcopy(self.encoder), parts[:n_wanted]
            set_precision(self.precision, self.features_, self.encoder_, self._device)
            is_learnt[:] = False
            heat[parts] = _heat_of(_maps(self.encoder_, source.select(parts).counted(title, self.progress)))
            strays = parts[stand_out_all_over(heat[parts], math.nan)]
        elif len(parts) > _MOST_IMAGES_IN_FOLDS:
            source.keeping = "nothing"
            parts = parts[: min(n_wanted, len(parts) - _FEWEST_LEFT_IN)]
            is_learnt[is_near[parts].any(0)] = False
            self.encoder_ = self._dictionaries(source, is_learnt, seed, self.progress).of_all()
            heat[parts] = _heat_of(_maps(self.encoder_, source.select(parts).counted(title, self.progress)))
            strays = self._strays(source, parts, heat, seed)
        else:
            is_learnt[np.setdiff1d(range(len(source)), parts)[_MOST_IMAGES_IN_FOLDS - len(parts) :]] = False
            parts = parts if len(parts) > 1 else parts[:0]
            folds = [parts[first::_N_FOLDS] for first in range(min(_N_FOLDS, len(parts)))]
            may_share = len(parts) >= _FEWEST_TO_SHARE_CLUSTERS
            dictionaries = self._dictionaries(source, is_learnt, seed, self.progress, may_share)
            # These dictionaries see fewer images than the final one, which errs toward fewer false alarms.
            for fold in counted(folds, title, len(parts), self.progress):
                encoder = dictionaries.without(np.array(source.places)[is_near[fold].any(0)].tolist())
                heat[fold] = _heat_of(_maps(encoder, source.select(fold).batches()))
            strays = self._strays(source, parts, heat, seed)
            if len(strays):
                is_learnt &= ~np.isin(firsts, strays)
                dictionaries = self._dictionaries(source, is_learnt, seed, self.progress)
            self.encoder_ = dictionaries.of_all()

        is_stray = np.isin(firsts, strays)
        heat[strays] = np.nan
        self.fingerprints_ = fingerprints[is_learnt | is_stray]
        self.held_out_distances_ = heat[firsts[is_learnt | is_stray], PEAK]
        return heat[np.setdiff1d(parts, strays), PEAK], list(compress(source.places, is_stray))

    def _strays(self, source: ImageSource, parts: Rows, heat: NDArray[np.float32], seed: int) -> Rows:
        """The parts that stand out, less those of a more varied product, which explain each other."""
        suspects = parts[stand_out(heat[parts])]
        if not len(suspects):
            return suspects
        plainest = np.setdiff1d(parts[heat[parts, MEAN] <= np.median(heat[parts, MEAN])], suspects)
        encoder = self._dictionaries(source, np.isin(range(len(source)), plainest), seed).of_all()
        alone = _heat_of(_maps(encoder, source.select(suspects).batches()))
        return suspects[alone[:, MEAN] < _KINSHIP * heat[suspects, MEAN]]

    def _good_peaks(
        self, heat: NDArray[np.float32], fingerprints: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """For `calibrate`, the held-out peak of each good part, and which of the images are strays."""
        n_seen = len(self.fingerprints_)
        is_near = alike(np.concatenate([self.fingerprints_, fingerprints]), self.distinct_parts)[n_seen:]
        firsts = first_frames(is_near[:, n_seen:])
        parts = np.unique(firsts)
        strays = parts[stand_out_all_over(heat[parts], self.threshold_)]
        parts = np.setdiff1d(parts, strays)
        # The score that a seen part has today counts too, as the light may have changed since.
        seen = [self.held_out_distances_[is_near[row, :n_seen]].max(initial=0) for row in parts]
        peaks = np.maximum(heat[parts, PEAK], np.array(seen, np.float32))
        peaks = peaks[~np.isnan(peaks)]
        if not len(peaks):
            raise ValueError(
                "the good images are blank, or `fit` saw them and has no held-out score for them, so they "
                "say nothing of false alarms; give images of other good parts"
            )
        return peaks, np.isin(firsts, strays)

    def _dictionaries(
        self,
        source: ImageSource,
        is_learnt: NDArray[np.bool_],
        seed: int,
        progress: bool = False,
        may_share: bool = True,
    ) -> Dictionaries:
        source = source.select(np.flatnonzero(is_learnt))
        apart = Dictionaries(self._blank_encoder, source, self.max_samples, seed, progress)
        return apart.with_shared_clusters() if may_share and self.encoder is None else apart

    def _blank_encoder(self, source: ImageSource) -> LASC:
        if self.encoder is None:
            n_descriptors = min(sum(source.lengths()), self.max_samples)
            blank = defect_encoder(self.features_.out_features, n_descriptors)
        else:
            blank = copy.deepcopy(self.encoder)
        set_precision(self.precision, self.features_, blank, self._device)
        return blank

    def _set_threshold(self, threshold: thresholds.Threshold) -> None:
        if not threshold.distance > 0:
            raise ValueError("the good images lie exactly on the dictionary; give some that differ a little")
        # As a float32, like the distances, so that a map and a verdict round alike.
        self.threshold_ = float(np.float32(threshold.distance))
        self.false_alarm_rate_ = threshold.false_alarm_rate

    def _set_aside(self, images: Sequence[ImageLike], places: Rows) -> None:
        self.set_aside_ = places
        if len(places):
            names = [str(images[place]) if is_path(images[place]) else f"image {place}" for place in places]
            warnings.warn(
                f"{len(names):,} set aside, as blank or as unlike all other good images: "
                f"{', '.join(names[:_MOST_NAMED])}. To learn another kind of part, give `fit` several of it",
                stacklevel=3,
            )


def _maps(encoder: LASC, batches: Iterable[Batch], fingerprints: Fingerprints = None) -> Iterator[Tensor]:
    """The images' distances, in blocks. The same decoding fills `fingerprints`, if that is given."""
    for batch in batches:
        if fingerprints is not None and isinstance(batch, ImageBatch):
            fingerprints += map(fingerprint, batch.pixels)
        with torch.no_grad(), full_precision():
            bags = batch.bags()
            maps = coarse_maps(encoder.to(bags.values.device), bags)
        yield from maps


def _heat_of(maps: Iterable[Tensor]) -> NDArray[np.float32]:
    """Each map's peak and mean, `(images, 2)`."""
    return as_numpy(torch.cat([torch.stack([block.amax((1, 2)), block.mean((1, 2))], 1) for block in maps]))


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
