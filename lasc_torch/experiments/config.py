"""The config of `lasc run`, and the encoders that it asks for."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import ConfigDict, Field, PrivateAttr, model_validator

from lasc_torch._support import registration
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.presets import ENCODERS
from lasc_torch.encoders.streams import StreamEncoder
from lasc_torch.experiments.toml_files import Section
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.base import Features
from lasc_torch.features.position import WithPosition
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.precision import impose
from lasc_torch.tasks.classify.base import C_GRID
from lasc_torch.tasks.classify.stages import default_encoder

MAX_VARIANTS = 256

Count = Annotated[int, Field(ge=1, le=10**9)]
Cost = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Costs = Annotated[list[Cost], Field(min_length=1, max_length=64)]
Choices = dict[str, Annotated[list[Any], Field(min_length=1)]]
"""For each of some settings, the values to try."""

_SIFT_KEYS = {"bin_sizes", "stride", "transform"}


class Data(Section):
    """`[data]`: the protocol, which says what images train and what images test."""

    benchmark: Literal["voc2007", "caltech256", "mit67", "sun397", "folders"] = "folders"
    train_per_class: Annotated[list[Count], Field(max_length=64)] = []
    test_per_class: Count | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    reserve: Count | None = None
    validation: bool = False


class Description(Section):
    """`[features]`: how images are loaded, and what describes them. By default that is dense SIFT."""

    bin_sizes: list[int] = [4, 6, 8, 10, 12]
    stride: int = 4
    transform: str = "root"
    backbone: str | None = None
    extractor: str | None = None
    settings: dict[str, Any] = {}
    position: Cost | None = None
    max_size: Count = 640
    value_range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    bands: list[int] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.backbone and self.extractor:
            raise ValueError("give backbone or extractor, not both")
        sift_keys = self.model_dump(include=_SIFT_KEYS, exclude_defaults=True)
        if sift_keys and (self.backbone or self.extractor):
            raise ValueError(
                f"{min(sift_keys)} is a setting of dense SIFT; drop it, or the backbone or extractor"
            )
        self.image_settings()
        return self

    def image_settings(self) -> ImageSettings:
        """How the images are loaded."""
        return ImageSettings(self.max_size, self.value_range, self.bands)

    def build(self) -> Features:
        """A new feature extractor."""
        extractor = self._extractor()
        return extractor if self.position is None else WithPosition(extractor, self.position)

    def _extractor(self) -> Features:
        if self.backbone:
            return Backbone(self.backbone, **self.settings)
        if self.extractor:
            kinds = registration.registered_subclasses(Features)
            if self.extractor not in kinds:
                raise ValueError(
                    f"no extractor {self.extractor!r} is registered; put @lt.register above its class, "
                    "and name its file with --plugin"
                )
            return kinds[self.extractor](**self.settings)
        return DenseSIFT(self.bin_sizes, self.stride, transform=self.transform, **self.settings)


class Method(Section):
    """`[[method]]`: a row of the report. Any other key is a setting of the encoder.

    A `preset` is that of `ImageClassifier`, with its own features and encoders.
    """

    model_config = ConfigDict(extra="allow")

    name: str
    preset: Literal["paper", "compact", "deep"] | None = None
    encoder: str = "lasc"
    published: list[float] = []
    transform: str | None = None
    augment: bool = False
    sweep: Choices = {}
    search: Choices = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        own_keys = self.model_dump(exclude={"name", "preset", "published"}, exclude_defaults=True)
        if self.preset and own_keys:
            raise ValueError(
                f"a preset has its own features and encoders; drop {min(own_keys)}, or the preset"
            )
        return self

    def title(self, swept: dict[str, Any]) -> str:
        """The title of its row in the report, at these values of the swept settings."""
        return ", ".join([self.name, *(f"{key} = {value}" for key, value in swept.items())])

    @property
    def n_variants(self) -> int:
        """How many encoders it stands for."""
        return math.prod(len(values) for values in (*self.sweep.values(), *self.search.values()))


@dataclass(eq=False)
class Variant:
    """One encoder, or one preset's streams, to measure.

    Attributes:
        method: The method that it is one of.
        swept: Its values of the settings that are each reported.
        searched: Its values of the settings of which cross-validation picks the best.
        features: The extractor. Variants with equal features share the object.
        blank: The unfitted encoder, which may be on the meta device.
    """

    method: Method
    swept: dict[str, Any]
    searched: dict[str, Any]
    features: Features | FeatureStreams
    blank: Encoder | StreamEncoder

    @property
    def settings(self) -> dict[str, Any]:
        """What results say of it."""
        return {"preset": self.method.preset} if self.method.preset else cast(Encoder, self.blank).settings()


class Config(Section):
    """A whole config file."""

    title: str = "LASC"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    max_samples: Count = 5_000_000
    precision: Literal["auto", "float32", "tf32", "bfloat16", "int8"] = "float32"
    C: Costs = list(C_GRID)
    x_axis: str = "train_per_class"
    heat_map: bool = False
    data: Data = Data()
    features: Description = Description()
    method: Annotated[list[Method], Field(min_length=1)]

    # A backbone is slow to build and large, so each is built once.
    _extractors: dict[str, Features] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        n_variants = sum(method.n_variants for method in self.method)
        if n_variants > MAX_VARIANTS:
            raise ValueError(f"it asks for {n_variants:,} encoders and the limit is {MAX_VARIANTS}")
        if len({method.name for method in self.method}) < len(self.method):
            raise ValueError("two methods have the same name")
        n_sizes = len(self.data.train_per_class) or 1
        for method in self.method:
            if len(method.published) not in (0, n_sizes):
                raise ValueError(
                    f"{method.name}: published needs a figure for each of train_per_class, or none"
                )
            if self.x_axis not in ("train_per_class", "code_size", *method.sweep):
                raise ValueError(
                    f"x_axis must be train_per_class, code_size or a key that {method.name} sweeps"
                )
        self.variants()
        if self.heat_map and (self.method[0].preset or self.method[0].encoder != "lasc"):
            raise ValueError("heat_map needs the first method to be LASC")
        return self

    @property
    def presets(self) -> list[Method]:
        """The methods that name a preset."""
        return [method for method in self.method if method.preset]

    def variants(self) -> list[Variant]:
        """Every other method with every combination of its swept and searched settings."""
        variants = []
        for method in self.method:
            if method.preset:
                continue
            features = self._extractor_for(method)
            for swept, searched in itertools.product(_grid(method.sweep), _grid(method.search)):
                blank = _blank_encoder(method, features, swept | searched, self.precision)
                variants.append(Variant(method, swept, searched, features, blank))
        return variants

    def _extractor_for(self, method: Method) -> Features:
        description = self.features.changed(transform=method.transform or self.features.transform)
        key = description.model_dump_json()
        if key not in self._extractors:
            self._extractors[key] = description.build()
            if self.precision != "float32":
                impose(self.precision, self._extractors[key])
        return self._extractors[key]


def _blank_encoder(method: Method, features: Features, choices: dict[str, Any], precision: str) -> Encoder:
    settings = (method.model_extra or {}) | choices
    if method.encoder in ENCODERS:
        settings.setdefault("precision", precision)
    try:
        with torch.device("meta"):
            return default_encoder(features, method.encoder, **settings)
    except (ValueError, TypeError) as error:
        raise ValueError(f"method {method.name!r}: {error}") from error


def _grid(choices: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
