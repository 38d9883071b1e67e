"""From the flags of `lasc fit` to the model that they describe. No flag is passed over in silence."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lasc_torch as lt
from lasc_torch._support import checks
from lasc_torch._support.settings import changed_copy
from lasc_torch.cli.files import load_classifier
from lasc_torch.cli.options import as_flags, given
from lasc_torch.cli.output import shows_progress

if TYPE_CHECKING:
    from lasc_torch.data.samples import Samples


@dataclass(frozen=True)
class Recipe:
    """The flags, by the stage that they are for. A dictionary holds only those that were given."""

    preset: str | None
    dictionary: Path | None
    position: float | None
    encoder: dict[str, Any]
    sift: dict[str, Any]
    network: dict[str, Any]
    images: dict[str, Any]
    max_samples: int | None
    cost: float | None
    regression: bool
    precision: str | None
    seed: int
    device: str | None

    def blank_model(self, samples: "Samples") -> Any:
        """The classifier that `samples` are for, or the regressor, ready to be fitted."""
        self._check_flags(samples)
        if self.dictionary:
            stages = self._stages_from(self.dictionary, samples)
        elif samples.are_bags:
            stages = {"encoder": self._encoder_for_bags(samples)}
        else:
            stages = self._stages_for_images()
        if not samples.are_bags:
            stages |= given(precision=self.precision)
        kind: type = lt.BagClassifier if samples.are_bags else lt.ImageClassifier
        if self.regression:
            kind = lt.BagRegressor
        return kind(
            **(stages | self.images),
            **given(classifier=self._svm()),
            max_samples=self.max_samples,
            device=self.device,
            random_state=self.seed,
            progress=shows_progress(),
        )

    def _check_flags(self, samples: "Samples") -> None:
        for_features = given(preset=self.preset, position=self.position) | self.sift | self.network
        for_images = for_features | self.images
        if samples.are_bags and for_images:
            raise ValueError(f"these are bags of features, and not images; drop {as_flags(for_images)}")
        if self.network and (self.sift or "backbone" not in self.network):
            raise ValueError(
                "--layer and --image-sizes go with --backbone, and --stride and --bin-sizes without it"
            )
        for_stages = (self._settings_for_bags if samples.are_bags else self.encoder) | for_features
        if self.dictionary and for_stages:
            raise ValueError(f"--dictionary brings its own features and encoder; drop {as_flags(for_stages)}")
        if self.preset is not None:
            self._check_preset(self.preset)
        if self.dictionary and self.max_samples is not None:
            warnings.warn("--max-samples has no effect, as --dictionary is fitted already", stacklevel=2)
        if samples.labels is None and self.cost is not None:
            warnings.warn("-C has no effect, as --unlabelled fits no SVM", stacklevel=2)

    def _check_preset(self, preset: str) -> None:
        from lasc_torch.tasks.classify.presets import PRESETS

        out_of_place = {
            "paper": {},
            "compact": self.encoder | self.network,
            "deep": self.encoder | self.sift | given(position=self.position),
        }[checks.one_of("--preset", preset, PRESETS)]
        if out_of_place:
            raise ValueError(f"--preset {preset} makes that choice itself; drop {as_flags(out_of_place)}")

    def _svm(self) -> "lt.LinearSVM | None":
        """None leaves C to cross-validation."""
        if self.cost is None:
            return None
        return lt.LinearSVM(self.cost, probability=True, random_state=self.seed)

    def _stages_from(self, path: Path, samples: "Samples") -> dict[str, Any]:
        from lasc_torch.data.inputs import require_the_kind_of

        earlier = load_classifier(path, self.device, {})
        require_the_kind_of(earlier, samples)
        if samples.are_bags:
            names = list(getattr(earlier, "feature_names_in_", ()))
            if names and samples.feature_names() not in (None, names):
                raise ValueError(f"--dictionary needs its own columns in their order: {', '.join(names)}")
            return {"encoder": earlier.encoder_, "standardize": earlier.standardizer_ or False}
        if earlier.reducer_ is not None:
            reducer = type(earlier.reducer_).__name__
            warnings.warn(f"the {reducer} of {path} is left out; the SVM gets whole codes", stacklevel=2)
        return {
            "preset": earlier.preset,
            "features": earlier.features_,
            "encoder": earlier.encoder_,
            "max_size": earlier.max_size,
            "value_range": earlier.value_range,
            "bands": earlier.bands,
        }

    def _stages_for_images(self) -> dict[str, Any]:
        from lasc_torch.tasks.classify.stages import default_encoder

        if self.preset not in (None, "paper"):
            has_own_features = self.sift or self.network or self.position is not None
            return {"preset": self.preset, "features": self._features() if has_own_features else None}
        features = self._features()
        settings = dict(self.encoder)
        name = settings.pop("encoder", "lasc")
        # `fit` adapts the default encoder to the images, and leaves a given one as it is.
        encoder = default_encoder(features, name, **settings) if self.encoder else None
        return {"features": features, "encoder": encoder}

    def _features(self) -> "lt.Features":
        from lasc_torch.tasks.classify.stages import default_features

        features: lt.Features
        if self.network:
            choices = given(layer=self.network.get("layer"), sizes=self.network.get("image_sizes"))
            features = lt.Backbone(self.network["backbone"], **choices)
        else:
            features = changed_copy(default_features(self.preset or "paper"), self.sift)
        return features if self.position is None else lt.WithPosition(features, self.position)

    @property
    def _settings_for_bags(self) -> dict[str, Any]:
        """The encoder's. A model on bags has no precision of its own."""
        return self.encoder | given(precision=None if self.precision == "auto" else self.precision)

    def _encoder_for_bags(self, samples: "Samples") -> "lt.Encoder | None":
        """None leaves the choice to the model."""
        from lasc_torch.encoders.presets import build_encoder

        settings = self._settings_for_bags
        if not settings:
            return None
        name = settings.pop("encoder", "lasc")
        return build_encoder(name, samples.bag_dimension(), True, **settings)
