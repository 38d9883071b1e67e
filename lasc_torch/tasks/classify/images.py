"""Images to labels in one estimator."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter
from torch import Tensor

from lasc_torch._support import checks
from lasc_torch._support.resources import Device, require_memory
from lasc_torch.data.faults import InputsError
from lasc_torch.data.images.image import ImageLike
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.features.base import Features
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.learning.copies import originals_of
from lasc_torch.learning.estimator import Array, Seed, as_kind_of, fits_afresh, seed_from
from lasc_torch.learning.shards import Shards, regrouped, shard_rows
from lasc_torch.pipeline.attributions import as_maps, attributions
from lasc_torch.pipeline.blurring import classes_own_entries
from lasc_torch.pipeline.codes import encode, require_room, stored_codes
from lasc_torch.pipeline.glances import Glance
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.pipeline.reducing import blank_reducer, fit_reducer, reduce, sees_labels
from lasc_torch.pipeline.sampling import fit_dictionaries
from lasc_torch.pipeline.shares import chosen_and_stored_codes
from lasc_torch.storage.forms import Stored
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.validation import Codes
from lasc_torch.tasks.base import Images, ImageTask, TaskForm, image_list
from lasc_torch.tasks.classify import presets
from lasc_torch.tasks.classify.base import Classifier, Survey, Targets, fitted_svm
from lasc_torch.tasks.classify.stages import default_encoder, default_features, stages
from lasc_torch.tasks.export.modules import CodesModule, ScoresModule


class _ClassifierForm(TaskForm):
    """Several streams stand in only for stages that were given, and a preset's are chosen anew."""

    def stand_ins(self, model: Any) -> dict[str, Any]:
        if not isinstance(model.encoder_, StreamEncoder):
            return super().stand_ins(model)
        return {
            "features": None if model.features is None else "fitted",
            "encoder": "fitted" if isinstance(model.encoder, StreamEncoder) else model.encoder,
        }

    def stages(self, stored: Stored) -> dict[str, Any]:
        features = stored.state["features_"]
        if not isinstance(features, FeatureStreams):
            return super().stages(stored)
        settings = stored.settings
        is_from_a_preset = settings["preset"] != "paper" and settings["encoder"] is None
        given = next(iter(features.values())) if is_from_a_preset else dict(features)
        fitted = {"features": given, "encoder": stored.state["encoder_"]}
        return {name: stage for name, stage in fitted.items() if settings[name] == "fitted"}


class ImageClassifier(Classifier, ImageTask):
    """Local features, an encoder and a linear SVM: by default dense SIFT and the paper's LASC.

    `preset="compact"` is more accurate and quicker, and `"deep"` by far the most accurate. Their codes
    have several streams, whose shares and normalisation are chosen by cross-validation.

    Images are paths, PIL images, arrays or tensors. `fit` reads every one before the long work starts.
    A blank or tiny image gets no label, unless such images were a class in `fit`. Training codes that
    would fill half of a GPU go to host memory, and from there to the temporary folder.

    A grid search reaches the stages' settings as `features__stride`, `encoder__n_subspaces` or
    `classifier__C`, those of the default stages too.

    Args:
        features: `DenseSIFT()` by default, or a `Backbone`. With another preset it takes the place of
            that one's SIFT or network. A dict of extractors makes a stream of each.
        encoder: By default LASC: 256 x 64 with eight cells on SIFT, small and with one cell on deep
            features. One that is already fitted keeps its dictionary. For a dict of features,
            a dict under the same names.
        classifier: By default a `LinearSVM` that picks C by cross-validation.
        preset: `"paper"`; `"compact"`, which adds position, colour and symmetry to SIFT; or `"deep"`,
            which downloads DINOv2-small and needs the extra `transformers`.
        reducer: A stage between codes and classifier, such as `PCA(256)`. A scikit-learn transformer
            works too. One that learns from labels is fitted again for each fold of the cross-validation.
        max_size: Larger images are scaled down to this longer side. None keeps them as they are.
        value_range: The levels of black and white, such as `(0, 4095)` for 12-bit data. By default
            `fit` learns them where its images are dark or use few of their bits.
        bands: The one or three bands to take from an image of many, counted from 0.
        max_samples: The most descriptors that the dictionary is fitted on.
        precision: `"auto"` codes SIFT in 8 bits, where the processor has instructions for that. It leaves a
            stage that was given as it is, unless that says `"auto"` too. `"float32"`, `"tf32"`, `"bfloat16"`
            and `"int8"` hold for every stage; with the last two a network takes bfloat16.
        device: CUDA by default, when present.
        random_state: Seeds every random choice.
        progress: Show progress bars on standard error.

    Attributes:
        features_: The copy of `features` that is used.
        encoder_: The fitted copy of `encoder`.
        reducer_: The fitted copy of `reducer`, or None.
        classifier_: The fitted copy of `classifier`, or None after a fit without labels.
        classes_: The labels, sorted.
        shares_: Each stream's share in the code, by name. None if there are no streams.
        labels_blanks_: Whether blank images were most of some class, and so get a label.
        value_range_: The black and white in use, or None for the stored type's own.
        exposure_: How bright and how blank the training images were.

    Example:
        >>> import lasc_torch as lt
        >>> waves = torch.rand(12, 1, 1, 32).expand(-1, -1, 32, -1)
        >>> images = [*waves[:6], *waves[6:].mT]
        >>> labels = ["upright"] * 6 + ["flat"] * 6
        >>> model = ImageClassifier(lt.DenseSIFT((4,)), lt.LASC(128, 1, 4, k=1)).fit(images, labels)
        >>> model.predict([images[0], images[-1]]).tolist()
        ['upright', 'flat']
    """

    features_: Any
    encoder_: Any
    _takes_bags = False
    _form = _ClassifierForm()

    def __init__(
        self,
        features: Features | Mapping[str, Features] | None = None,
        encoder: Encoder | Mapping[str, Encoder] | None = None,
        classifier: LinearSVM | None = None,
        *,
        preset: str = "paper",
        reducer: Any = None,
        max_size: int | None = 640,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        max_samples: int | None = None,
        precision: str = "auto",
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.features = features
        self.encoder: Any = encoder
        self.classifier = classifier
        self.preset = preset
        self.reducer = reducer
        self.max_size = max_size
        self.value_range = value_range
        self.bands = bands
        self.max_samples = max_samples
        self.precision = precision
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(
        self, images: Images, labels: Array = None, sample_weight: Array = None, *, groups: Array = None
    ) -> Self:
        """Fit every stage. If that fails, an earlier fit stays as it was.

        Args:
            images: The training images.
            labels: One for each image. For several an image, a set of them for each, or a 0/1 matrix
                with a column for each label. With none, all but the classifier is fitted, which is enough
                to `transform`.
            sample_weight: A factor on each image's cost in the SVM.
            groups: A name for each image, such as its patient. The cross-validation that chooses C and
                calibrates the probabilities keeps those that share one together. It finds exact copies by
                itself, and counts them once.

        Returns:
            This model.
        """
        pictures = self._pictures(images)
        n_images = len(pictures.images)
        seed = seed_from(self.random_state)
        self._start_stages()
        self.reducer_: Any = blank_reducer(self.reducer)
        targets = self._start_classifier(n_images, labels, sample_weight, groups, self._device)
        needs_codes = targets is not None or self.reducer_ is not None
        if needs_codes:
            require_room(n_images, self.encoder_.out_features, self._device)

        glances = pictures.survey(device=self._device)
        if self.preset == "compact":
            self._start_stages(glances)
        source = self._training_source(pictures)
        if targets is not None:
            targets = self._after_survey(targets, _survey_of(source))
        blank = copy.deepcopy(self.encoder_)
        may_blur = isinstance(blank, Encoder) and not blank.is_fitted
        settings: dict[str, Any] = {"seed": seed, "max_samples": self.max_samples, "progress": self.progress}
        for blur in (False, True):
            with presets.without_advice_on_sizes(self.preset, is_default=self.encoder is None):
                fit_dictionaries(self.encoder_, source, blur=blur, **settings)
            if not needs_codes:
                break
            with self._training_codes(source, targets, seed) as codes:
                if blur or not (may_blur and targets and classes_own_entries(blank, codes, targets.problems)):
                    self._fit_on_codes(codes, targets, seed)
                    break
            self.encoder_ = blank
        return self

    def _start_stages(self, glances: Sequence[Glance] = ()) -> None:
        self.features_, self.encoder_ = stages(self.preset, self.features, self.encoder, glances)
        set_precision(self.precision, self.features_, self.encoder_, self._device)

    def _fit_on_codes(self, codes: Shards, targets: Targets | None, seed: int) -> None:
        """Fit the reducer and the SVM."""
        if targets is None:
            fit_reducer(self.reducer_, codes, None, seed)
        elif self.reducer_ is None:
            self._fit_classifier(Codes(codes, targets.originals), targets)
        else:
            groups = targets.group_numbers() if has_fit_parameter(self.reducer_, "groups") else None
            reduced_by = partial(fit_reducer, codes=codes, labels=targets.labels, seed=seed, groups=groups)

            def made_without(held_out: Tensor) -> Shards:
                try:
                    return reduced_by(blank_reducer(self.reducer), held_out=held_out)
                except ValueError as error:
                    raise ValueError(
                        f"the reducer learns from labels, and cannot be fitted without a fold: {error}. Give "
                        "more images of the rarest class, or classifier=LinearSVM(), which does not validate"
                    ) from error

            remake = made_without if sees_labels(self.reducer_) else None
            self._fit_classifier(Codes(reduced_by(self.reducer_), targets.originals, remake), targets)

    def _survey(self, samples: Sequence[ImageLike]) -> Survey:
        blank = clone(self)
        pictures = blank._pictures(samples)
        blank.features_, _ = stages(
            self.preset, self.features, self.encoder, pictures.survey(device=self._device)
        )
        return _survey_of(blank._training_source(pictures))

    def _default_part(self, name: str) -> Any:
        match name:
            case "features":
                return default_features(self.preset)
            case "encoder" if self.preset != "paper" or isinstance(self.features, Mapping):
                raise ValueError("there are several encoders, whose settings cannot be reached by name")
            case "encoder":
                return default_encoder(self._part("features"))
        return super()._default_part(name)

    @contextmanager
    def _training_codes(self, source: ImageSource, targets: Targets | None, seed: int) -> Iterator[Shards]:
        """The codes of the training images. Labels first decide the streams' shares, if there are any."""
        if targets is None or not StreamEncoder.of(self.encoder_).has_choices:
            with stored_codes(self.encoder_, source, self.progress) as codes:
                yield codes
            return
        choosing = chosen_and_stored_codes(
            self.encoder_, source, targets.problems, targets.group_numbers(), seed, self.progress
        )
        with choosing as (self.encoder_, codes):
            yield codes

    @property
    def shares_(self) -> dict[str, float] | None:
        """Each stream's share in the code, by name. One that did not help is left out."""
        check_is_fitted(self, "encoder_")
        return dict(self.encoder_.shares) if isinstance(self.encoder_, StreamEncoder) else None

    def transform_batches(self, images: Images) -> Iterator[Tensor]:
        """Encode any number of images in bounded memory.

        Args:
            images: The images. Among several, a file that is missing or is no image is refused at once, and
                one whose pixels are damaged when its turn comes.

        Returns:
            Their codes in order, after any reducer, as `(a few images, features)` tensors on the device.
        """
        return self._encoded(images)[0]

    def _encoded(self, samples: Images) -> tuple[Iterator[Tensor], ImageSource]:
        source = self._source(samples)
        # Blocks large enough that reading the next stage's weights is not the main cost.
        n_rows = min(len(source), max(1, shard_rows(self.encoder_.out_features) // 4))
        blocks = regrouped(encode(self.encoder_, source, self.progress), n_rows)
        return (reduce(self.reducer_, block) for block in blocks), source

    def _codes_to_label(self, samples: Images) -> Iterator[Tensor]:
        blocks, source = self._encoded(samples)
        yield from blocks
        self._refuse_blanks(source)

    def _refuse_blanks(self, source: ImageSource) -> None:
        if not self.labels_blanks_ and (blanks := source.blanks()):
            remedy = "Such images were no class in fit, and get no label; leave them out (--skip-unreadable)."
            raise InputsError.among(source.images, blanks, remedy)

    def transform(self, images: Images) -> Array:
        """Encode images.

        Args:
            images: The images.

        Returns:
            Their codes, after any reducer, `(images, features)`: a tensor for tensors, else a NumPy array.
        """
        check_is_fitted(self, "encoder_")
        images = image_list(images)
        device = images[0].device if isinstance(images[0], Tensor) else torch.device("cpu")
        if self.reducer_ is None:
            n_bytes = 4 * len(images) * self.encoder_.out_features
            require_memory("the codes", n_bytes, device, "stream them with transform_batches or lasc encode")
        blocks = (block.to(device) for block in self.transform_batches(images))
        return as_kind_of(next(regrouped(blocks, len(images))), images[0])

    def decision_function(self, images: Images) -> Array:
        """Score images for each class.

        Args:
            images: The images.

        Returns:
            The SVM's scores as a NumPy array, `(images, classes)`; for two classes the second's, `(images,)`.
        """
        return self._answers("decision_function", images)

    def predict(self, images: Images) -> Array:
        """Label images. Only a few codes are in memory at a time.

        Args:
            images: The images.

        Returns:
            A NumPy array of a label for each; with several labels an image, a 0/1 matrix `(images, classes)`.
        """
        return self._answers("predict", images)

    def predict_proba(self, images: Images) -> Array:
        """Give each class's probability, calibrated on the cross-validation of `fit`.

        The most probable class is the one that `predict` gives, unless the SVM favours some classes, as
        with `class_weight`. A `classifier` with a single C needs `probability=True` for this.

        Args:
            images: The images.

        Returns:
            A NumPy array, `(images, classes)`. Its rows sum to 1, unless an image may have several labels.
        """
        return self._answers("predict_proba", images)

    def score(self, X: Images, y: Array, sample_weight: Array = None) -> float:
        """Measure the accuracy.

        Args:
            X: The images.
            y: Their labels, of the type that `fit` had.
            sample_weight: How much each image counts.

        Returns:
            The share of the images that are predicted exactly. A blank one that gets no label is a miss.
        """
        return self._accuracy(image_list(X), y, sample_weight)

    def to_module(self) -> CodesModule:
        """Make one frozen module of all stages, which `torch.export` takes.

        Returns:
            A module from uint8 images `(B, 1|3, H, W)` to their scores `(B, classes)` or, after a fit
            without labels, to their codes.
        """
        check_is_fitted(self, "encoder_")
        if self.classifier_ is None:
            return self._with_range(CodesModule(self.features_, self.encoder_, self.max_size, self.reducer_))
        return self._with_range(
            ScoresModule(self.features_, self.encoder_, self.max_size, self.reducer_, self.classifier_)
        )

    def attributions(self, image: ImageLike, *, classes: Sequence[Any] | None = None) -> Array:
        """Show where in an image the evidence for each class lies.

        The sum over a region is, to first order, what the class's score would lose without that
        region's descriptors. It takes one backward pass for each class. Max pooling is refused.

        Args:
            image: One image.
            classes: The labels to make a map for, by default all of `classes_`.

        Returns:
            A map for each class, `(classes, H, W)`, at the image's own size: a tensor for a
            tensor, else a NumPy array.
        """
        classifier = fitted_svm(self)
        known = classifier.classes_.tolist()
        wanted = known if classes is None else classes
        columns = [known.index(checks.one_of("each of classes", label, known)) for label in wanted]
        source = self._source([image])
        encoder = StreamEncoder.of(self.encoder_).to(source.device)
        [batch] = source.batches()
        self._refuse_blanks(source)
        bags = {name: batch.bags(name) for name in encoder.feature_names}
        amounts = attributions(bags, encoder, classifier, self.reducer_, columns)
        xy = torch.cat([bag.xy for bag in bags.values() if bag.xy is not None])
        return as_kind_of(as_maps(amounts, xy, *source.pictures.full_sizes[0]), image)


def _survey_of(source: ImageSource) -> Survey:
    blanks = source.blanks()
    keys = (row if row in blanks else digest for row, digest in enumerate(source.digests))
    return Survey(originals_of(keys), blanks)
