"""Finding defects, having seen only good images."""

import copy
import math
import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from lasc_torch._support import checks
from lasc_torch._support.resources import Device
from lasc_torch._support.seeds import seeded
from lasc_torch.data.images.image import ImageLike, ImageSettings, is_path
from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.base import Features
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, as_numpy, fits_afresh, seed_from
from lasc_torch.learning.precision import full_precision
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.pipeline.sampling import MOST_SAMPLED_BAGS
from lasc_torch.storage.forms import Stored
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, check_kind, check_same_dimension, image_list
from lasc_torch.tasks.defects import defaults, thresholds
from lasc_torch.tasks.defects.additions import Additions, Sample
from lasc_torch.tasks.defects.dictionaries import Dictionaries
from lasc_torch.tasks.defects.held_out import Fit, Learnt, Rows, n_to_hold_out
from lasc_torch.tasks.defects.inspection import Inspection
from lasc_torch.tasks.defects.inspector import Fingerprints, Inspector
from lasc_torch.tasks.defects.masks import read_region
from lasc_torch.tasks.defects.module import AnomalyModule
from lasc_torch.tasks.defects.networks import DefectBackbone, JoinedBackbones
from lasc_torch.tasks.defects.scoring import Scoring
from lasc_torch.tasks.defects.screening import PEAK, alike, first_frames, marks_of, stand_out_all_over
from lasc_torch.tasks.defects.views import View, without_view

GOOD = 1
DEFECTIVE = -1

_TOO_MANY_ALARMS = 3
_MOST_NAMED = 10
_NO_VERDICTS = (
    "no verdicts, as it was fitted on one good part and had none to hold out. Give images of other good "
    "parts to `fit` or `calibrate`; if near copies do show different parts, fit with distinct_parts=True "
    "(--distinct-parts)"
)


class _DetectorForm(TaskForm):
    """The encoder is stored as it was given: None chooses its sizes anew at each fit."""

    def stand_ins(self, model: Any) -> dict[str, Any]:
        return {"features": None, "region": None}

    def stages(self, stored: Stored) -> dict[str, Any]:
        return {"features": stored.state["features_"], "region": stored.state["scoring_"].region}


class AnomalyDetector(OutlierMixin, ImageTask):
    """Learn what good images look like, and find the places in other images that differ.

    A dictionary of affine subspaces is fitted on the good images' descriptors, and a place's heat is its
    descriptor's distance from it. An image's score comes from its hottest places, and from its layout, which
    shows a part that is missing, doubled or moved. The threshold is set on good parts of which the model
    that scored them had seen no image. A frame that shows nothing, such as a black one, is a defect.

    Images are paths, PIL images, arrays or tensors, of any sizes. The conventions are scikit-learn's:
    a higher score is more normal, 1 is good and -1 is a defect.

    Args:
        features: By default the preset's, which are downloaded once.
        encoder: A `LASC`, whose sizes and `k` are used. By default they grow with the number of
            descriptors. One that is already fitted keeps its dictionary, and then the images
            given to `fit` only set the threshold, and there is no layout.
        preset: `"quick"` is ResNet-18's first three stages at 256 pixels. `"thorough"` adds DINOv2-small at
            448, and needs the extra `transformers`.
        full_resolution: Inspect every pixel, in overlapping tiles, whatever `max_size` is. By default a
            preset does so if the good images are over 810 x 810 pixels in area, or over 2,048 long.
        region: An image or array of the frames' shape. Only where it is not zero is a frame inspected.
        channel_order: That of colour arrays and tensors: `"rgb"`, or `"bgr"` for OpenCV's frames. Files and
            PIL images are read as they are. It may be changed after `fit`.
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
        features_: The copy of `features` that is in use, within a wrapper if there are tiles or a region.
        encoder_: The fitted `LASC`.
        full_resolution_: Whether frames are inspected in tiles.
        threshold_: The distance from the dictionary above which a place is defective. After a fit on one
            part it is NaN, and there are scores and maps but no verdicts.
        false_alarm_rate_: The rate to expect at that threshold. It is above `false_alarm_rate` if there
            were too few parts, and may be after `calibrate` with defects.
        set_aside_: The places of the strays among the images last given to `fit`, `partial_fit` or
            `calibrate`.
        fingerprints_: 576 bytes for each image that was learnt or set aside, by which it is known again.
        held_out_distances_: For each of those, the score of its part when held out, or NaN.

    Example:
        >>> import lasc_torch as lt
        >>> good = torch.rand(30, 3, 32, 32) / 4
        >>> stained = good[0].clone()
        >>> stained[:, 8:16, 20:28] = 1
        >>> features = lt.Backbone(torch.nn.Conv2d(3, 8, 4, stride=4), sizes=(32,))
        >>> detector = AnomalyDetector(features).fit(good[1:])
        >>> detector.predict([stained])
        array([-1])
        >>> left, top, right, bottom = detector.inspect(stained).defects[0].box
        >>> left <= 20 < 28 <= right and top <= 8 < 16 <= bottom
        True
    """

    encoder: LASC | None
    encoder_: LASC
    scoring_: Scoring
    _form = _DetectorForm()
    _widens_range = False

    def __init__(
        self,
        features: Features | None = None,
        encoder: LASC | None = None,
        *,
        preset: str = "quick",
        full_resolution: bool | None = None,
        region: ImageLike | None = None,
        channel_order: str = "rgb",
        false_alarm_rate: float = 0.05,
        distinct_parts: bool = False,
        max_size: int | None = defaults.MAX_SIZE,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int = 200_000,
        precision: str = "auto",
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder = encoder
        self.preset = preset
        self.full_resolution = full_resolution
        self.region = region
        self.channel_order = channel_order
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
        source = self._training_source(self._choose_features(list(compress(images, is_good))))
        digests, blanks = source.digests, source.blanks()
        # The last place of each image, in the order of the first.
        places = list({digest: place for place, digest in enumerate(digests) if place not in blanks}.values())
        seed = seed_from(self.random_state)
        order = torch.randperm(len(places), generator=seeded(seed), device="cpu").tolist()
        most = n_to_hold_out(self.false_alarm_rate) + MOST_SAMPLED_BAGS
        source = source.select(places).select(order[:most])
        fingerprints, self.tints_ = marks_of(source)
        learnt = self._learn(source, alike(fingerprints, self.distinct_parts), seed)

        self.encoder_, self.scoring_ = learnt.encoder, learnt.scoring
        self.fingerprints_ = fingerprints[learnt.is_learnt | learnt.is_stray]
        self.held_out_distances_ = learnt.scores[learnt.is_learnt | learnt.is_stray]
        self.added_descriptors_ = np.zeros((0, self.encoder_.in_features), np.float32)
        self.added_counts_ = np.zeros(0, np.int64)
        of_strays = {digests[place] for place in (*blanks, *compress(source.places, learnt.is_stray))}
        self._set_aside(images, np.flatnonzero(is_good)[[digest in of_strays for digest in digests]])
        self.threshold_ = self.false_alarm_rate_ = math.nan
        self.threshold_scores_ = learnt.scores[learnt.sets_threshold]
        if len(self.threshold_scores_):
            self._set_threshold(self.threshold_scores_)
        else:
            warnings.warn(f"the detector gives scores and maps, but {_NO_VERDICTS}", stacklevel=2)
        return self

    def partial_fit(self, images: Images, labels: Array = None) -> Self:
        """Take more good images in, such as false alarms. It needs none of the earlier ones.

        They and their like then pass, and the stated rate still holds. Five or more new parts help to set
        the threshold, unless they were picked for being alarms. Before any fit, this is `fit`.

        Args:
            images: Good images. Only a blank one is set aside.
            labels: As for `fit`.

        Returns:
            This detector.
        """
        if not hasattr(self, "threshold_"):
            return self.fit(images, labels)
        images = image_list(images)
        good = np.flatnonzero(_is_good(labels, len(images)))
        self._check_settings()
        source = self._source([images[row] for row in good])
        source.pictures.survey(device=self._device)
        source.keeping, blanks = "all", list(source.blanks())
        source = source.select(np.setdiff1d(source.places, blanks).tolist())
        if not len(source):
            raise ValueError("the images are blank, and a blank frame is always a defect; give others")
        fingerprints, tints = marks_of(source)
        is_near, seen = self._compared_with_known(fingerprints)
        firsts = first_frames(is_near)
        parts = np.unique(firsts[seen[firsts] == 0])
        sample = Sample(torch.tensor(self.added_descriptors_, device="cpu"), self.added_counts_.tolist())
        seed = seed_from(self.random_state)
        with full_precision():
            additions = Additions(
                source, self.encoder_, self.scoring_, sample, self.threshold_, seed, self.progress
            )
            held_out, show_a_rate = additions.held_out(is_near, parts, self.false_alarm_rate_)
            scoring, sample = additions.of(np.arange(len(source)))
        if show_a_rate:
            self._add_to_threshold(held_out[parts])
        self.scoring_, self.tints_ = scoring, self.tints_ + tints
        self.added_descriptors_, self.added_counts_ = as_numpy(sample.rows), np.array(sample.counts, np.int64)
        self.fingerprints_ = np.concatenate([self.fingerprints_, fingerprints])
        self.held_out_distances_ = np.append(self.held_out_distances_, np.maximum(held_out, seen)[firsts])
        self._set_aside(images, good[blanks])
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
        fingerprints: Fingerprints = []
        inspector = self._inspector(images, fingerprints)
        blocks = inspector.blocks()
        heat = as_numpy(
            torch.cat([torch.stack([each.amax((1, 2)), each.mean((1, 2))], 1) for each in blocks])
        )
        # A blank is a defect at any threshold, and so says nothing of where that belongs.
        is_blank = np.isin(range(len(images)), list(inspector.source.blanks()))
        good, defective = np.flatnonzero(is_good & ~is_blank), np.flatnonzero(~is_good & ~is_blank)
        peaks, is_stray = self._good_peaks(heat[good], np.stack(fingerprints)[good])
        defective = defective[np.unique(np.stack(fingerprints)[defective], axis=0, return_index=True)[1]]
        self._set_threshold(peaks, heat[defective, PEAK] if len(defective) else None)
        self._set_aside(images, np.union1d(good[is_stray], np.flatnonzero(is_good & is_blank)))
        return self

    def inspect(self, frame: ImageLike, *, min_area: float = 0) -> Inspection:
        """Say all about one frame, from one decoding and one pass.

        Only a defective frame whose colours suggest that red and blue are exchanged is tried that way too.

        Args:
            frame: An image.
            min_area: A defect of fewer pixels is left out, and a frame that has only such passes.

        Returns:
            Its `score`, whose threshold is 1; whether it is `defective`; its `heat`, as `anomaly_maps` gives
            it; its `defects`, the worst first, each with `box` (left, top, right, bottom), `area` and
            `score`; and a `reason` if it is blank, would pass with red and blue exchanged, or passes only by
            `min_area`.
        """
        if isinstance(frame, list | tuple) or len(getattr(frame, "shape", ())) > 3:
            raise TypeError("inspect takes one frame; call it for each, or give them all to predict")
        return self._inspector([frame]).inspections(min_area, full_size=True)[0]

    def score_samples(self, images: Images) -> NDArray[np.float32]:
        """Score images. Higher is more normal.

        Args:
            images: Any number of images.

        Returns:
            The negative of each one's score, in the units of distances from the dictionary, `(images,)`.
        """
        return -self._inspector(images).scores()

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
            full_size: If false, give the small maps from which the full ones are enlarged.

        Returns:
            For each image its heat, `(H, W)`, in units of the threshold if there is one. It is a tensor for
            a tensor, and otherwise a NumPy array.
        """
        inspector = self._inspector(images)
        return [
            as_kind_of(inspector.at_full_size(heat, row) if full_size else heat, inspector.source.images[row])
            for row, heat in enumerate(inspector.coarse_maps())
        ]

    def to_module(self) -> AnomalyModule:
        """The fitted detector as one module, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)`, in the detector's `channel_order`, to their
            `score_samples`, `(B,)`, and their `anomaly_maps`, `(B, H, W)`.
        """
        check_is_fitted(self, "threshold_")
        settings = self._image_settings
        module = AnomalyModule(
            self.features_, self.encoder_, self.scoring_, settings.max_size, self.threshold_
        )
        module.channel_order = "rgb" if self.bands is not None else settings.channel_order
        return self._with_range(module).to(self._device)

    @property
    def offset_(self) -> float:
        """The threshold on the scale of `score_samples`."""
        check_is_fitted(self, "threshold_")
        return -self.threshold_

    @property
    def _image_settings(self) -> ImageSettings:
        max_size = None if getattr(self, "full_resolution_", False) else self.max_size
        return ImageSettings(max_size, self.value_range, self.bands, self.channel_order)

    def _inspector(self, images: Images, fingerprints: Fingerprints | None = None) -> Inspector:
        source = self._source(images)
        stages = self.features_, self.encoder_, self.scoring_
        return Inspector(source, *stages, self.threshold_, self.tints_, self.progress, fingerprints)

    def _default_part(self, name: str) -> Any:
        return defaults.preset_features(self.preset) if name == "features" else super()._default_part(name)

    def _check_settings(self) -> None:
        check_kind("features", self.features, Features)
        check_kind("encoder", self.encoder, LASC)
        checks.one_of("preset", self.preset, defaults.PRESETS)
        checks.one_of("full_resolution", self.full_resolution, (None, False, True))
        given = None if self.features is None else without_view(self.features)
        if self.preset != "quick" and not isinstance(given, JoinedBackbones | None):
            raise ValueError(f"the preset {self.preset!r} chooses the features; give one or the other")
        checks.integer("max_samples", self.max_samples)
        if checks.between("false_alarm_rate", self.false_alarm_rate) in (0, 1):
            raise ValueError("false_alarm_rate must lie strictly between 0 and 1, such as 0.05 for 5%")
        if self.encoder is not None and self.encoder.subspace_dim == self.encoder.in_features:
            raise ValueError("the encoder's subspaces hold every descriptor; lower its subspace_dim")

    def _choose_features(self, images: Sequence[ImageLike]) -> Pictures:
        """Set `features_` and `full_resolution_` for these images, and survey them at that resolution."""
        was_tiled = isinstance(self.features, View) and self.features.tiled
        self.full_resolution_ = was_tiled if self.full_resolution is None else bool(self.full_resolution)
        pictures = self._pictures(images)
        pictures.survey(device=self._device)
        sizes = list(pictures.full_sizes.values())
        is_open = self.full_resolution is None and self.features is None
        if is_open and self.max_size in (defaults.MAX_SIZE, None) and defaults.needs_tiles(sizes):
            self.full_resolution_ = True
            pictures = self._pictures(images)
            pictures.survey(device=self._device)
        region = None if self.region is None else read_region(self.region, sizes)
        if self.features is None:
            self.features_ = defaults.preset_features(self.preset, () if self.full_resolution_ else sizes)
        else:
            self.features_ = copy.deepcopy(without_view(self.features))
        is_a_preset = isinstance(self.features_, DefectBackbone | JoinedBackbones)
        if self.encoder is not None and (self.encoder.is_fitted or not is_a_preset):
            check_same_dimension(self.features_, self.encoder)
        if self.full_resolution_ or region is not None:
            self.features_ = view = View(self.features_, self.full_resolution_, region)
            view.check_region(*sizes[0])
        set_precision(self.precision, self.features_, None, self._device)
        return pictures

    def _learn(self, source: ImageSource, is_near: NDArray[np.bool_], seed: int) -> Learnt:
        def dictionaries(images: ImageSource, progress: bool, may_share: bool) -> Dictionaries:
            apart = Dictionaries(self._blank_encoder, images, self.max_samples, seed, progress)
            return apart.with_shared_clusters() if may_share and self.encoder is None else apart

        scoring = Scoring(region=self.features_.region if isinstance(self.features_, View) else None)
        fit = Fit(source, is_near, scoring, dictionaries, self.progress)
        if self.encoder is None or not self.encoder.is_fitted:
            return fit.run(n_to_hold_out(self.false_alarm_rate))
        encoder = copy.deepcopy(self.encoder)
        set_precision(self.precision, self.features_, encoder, self._device)
        return fit.with_dictionary(encoder, n_to_hold_out(self.false_alarm_rate))

    def _blank_encoder(self, source: ImageSource) -> LASC:
        if self.encoder is None:
            n_descriptors = min(sum(source.lengths()), self.max_samples)
            blank = defaults.defect_encoder(self.features_.out_features, n_descriptors, self.preset)
        else:
            blank = self.encoder.with_settings(in_features=self.features_.out_features)
        set_precision(self.precision, self.features_, blank, self._device)
        return blank

    def _compared_with_known(
        self, fingerprints: NDArray[np.uint8]
    ) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
        """Which of these images show one part, and each one's held-out score: 0 if it is new, or NaN."""
        n_known = len(self.fingerprints_)
        is_near = alike(np.concatenate([self.fingerprints_, fingerprints]), self.distinct_parts)[n_known:]
        seen = [self.held_out_distances_[row].max(initial=0) for row in is_near[:, :n_known]]
        return is_near[:, n_known:], np.array(seen, np.float32)

    def _good_peaks(
        self, heat: NDArray[np.float32], fingerprints: NDArray[np.uint8]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """For `calibrate`, the held-out peak of each good part, and which of the images are strays."""
        is_near, seen = self._compared_with_known(fingerprints)
        firsts = first_frames(is_near)
        parts = np.unique(firsts)
        strays = parts[stand_out_all_over(heat[parts], self.threshold_)]
        parts = np.setdiff1d(parts, strays)
        # The score that a seen part has today counts too, as the light may have changed since.
        peaks = np.maximum(heat[parts, PEAK], seen[parts])
        peaks = peaks[~np.isnan(peaks)]
        if not len(peaks):
            raise ValueError(
                "the good images are blank, or `fit` saw them and has no held-out score for them, so they "
                "say nothing of false alarms; give images of other good parts"
            )
        return peaks, np.isin(firsts, strays)

    def _add_to_threshold(self, scores: NDArray[np.float32]) -> None:
        """Set it from these scores too. If its own were not kept, only far too many alarms move it."""
        is_fixed = not len(self.threshold_scores_) and not math.isnan(self.threshold_)
        if not is_fixed or np.mean(scores > self.threshold_) > _TOO_MANY_ALARMS * self.false_alarm_rate_:
            self._set_threshold(np.append(self.threshold_scores_, scores))

    def _set_threshold(self, good: NDArray[np.float32], defective: NDArray[np.float32] | None = None) -> None:
        if defective is None:
            threshold = thresholds.threshold_for_rate(good, self.false_alarm_rate)
        else:
            threshold = thresholds.threshold_between(good, defective)
        if not threshold.distance > 0:
            raise ValueError("the good images lie exactly on the dictionary; give some that differ a little")
        # As a float32, like the distances, so that a map and a verdict round alike.
        self.threshold_ = float(np.float32(threshold.distance))
        self.false_alarm_rate_ = threshold.false_alarm_rate
        self.threshold_scores_ = good if defective is None else good[:0]

    def _set_aside(self, images: Sequence[ImageLike], places: Rows) -> None:
        self.set_aside_ = places
        if len(places):
            names = [str(images[place]) if is_path(images[place]) else f"image {place}" for place in places]
            warnings.warn(
                f"{len(names):,} set aside, as blank or as unlike all other good images: "
                f"{', '.join(names[:_MOST_NAMED])}. To learn another kind of part, give `fit` several of it",
                stacklevel=3,
            )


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
