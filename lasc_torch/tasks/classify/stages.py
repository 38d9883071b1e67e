"""From the arguments of `ImageClassifier` to the features and the encoder that it fits."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from lasc_torch._support import checks
from lasc_torch.encoders.base import ONE_CELL, Encoder
from lasc_torch.encoders.presets import ENCODERS, build_encoder
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.features.base import Features
from lasc_torch.features.dense import DenseFeatures
from lasc_torch.features.position import WithPosition, without_position
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.glances import Glance
from lasc_torch.tasks.base import check_kind, check_same_dimension
from lasc_torch.tasks.classify import presets

Stages = tuple[Features, Encoder] | tuple[FeatureStreams, StreamEncoder]


def default_features(preset: str) -> Features:
    """The extractor that a preset starts from, before it has seen the images."""
    match checks.one_of("preset", preset, presets.PRESETS):
        case "compact":
            return presets.compact_sift()
        case "deep":
            return presets.deep_backbone()
    return DenseSIFT()


def default_encoder(features: Features, name: str = "lasc", **settings: Any) -> Encoder:
    """The encoder `name` in the sizes that suit `features`, with `settings` over them."""
    is_deep = not isinstance(without_position(features), DenseFeatures)
    if isinstance(features, WithPosition):
        settings.setdefault("pyramid", ONE_CELL)
    if name in ENCODERS:
        settings.setdefault("precision", "auto")
    return build_encoder(name, features.out_features, is_deep, **settings)


def stages(preset: str, features: Any, encoder: Any, glances: Sequence[Glance] = ()) -> Stages:
    """Copies of the stages that were given, and the preset's own for the rest.

    Args:
        preset: One of `PRESETS`.
        features: As `ImageClassifier` takes them, or the `features_` of a fitted one.
        encoder: As `ImageClassifier` takes it, or the `encoder_` of a fitted one.
        glances: The training images, if they have been looked at.
    """
    checks.one_of("preset", preset, presets.PRESETS)
    features = copy.deepcopy(features)
    encoder = copy.deepcopy(encoder)
    if isinstance(encoder, StreamEncoder) or (preset == "paper" and _are_several(features, encoder)):
        return _given_streams(features, encoder)
    if preset != "paper" and (encoder is not None or _are_several(features)):
        raise ValueError(
            f"preset={preset!r} has its own encoders and streams; "
            "give it one extractor as features and no encoder, or use the default preset"
        )
    check_kind("features", features, Features)
    check_kind("encoder", encoder, Encoder)
    if preset == "compact":
        return presets.compact_streams(features, glances)
    if features is None:
        features = default_features(preset)
    if preset == "deep":
        return presets.deep_streams(features)
    if encoder is None:
        encoder = default_encoder(features)
    check_same_dimension(features, encoder)
    return features, encoder


def _are_several(*parts: Any) -> bool:
    return any(isinstance(part, Mapping | FeatureStreams) for part in parts)


def _given_streams(features: Any, encoder: Any) -> tuple[FeatureStreams, StreamEncoder]:
    if not _are_several(features):
        raise TypeError("several encoders need a dict of features, with an extractor under each one's name")
    features = FeatureStreams(features)
    if not isinstance(encoder, StreamEncoder):
        encoder = _one_stream_each(features, {} if encoder is None else encoder)
    for name, stream in encoder.streams.items():
        if stream.features not in features:
            raise ValueError(f"the encoder {name!r} has no features of its name; there are {list(features)}")
        if stream.channels is None:
            check_same_dimension(features[stream.features], stream.encoder)
    return features, encoder


def _one_stream_each(features: FeatureStreams, encoders: Any) -> StreamEncoder:
    """Equal shares at first, and the default encoder for each extractor that has none."""
    if not isinstance(encoders, Mapping) or not all(isinstance(each, Encoder) for each in encoders.values()):
        raise TypeError("a dict of features needs a dict of encoders under the same names, or none")
    without_one = {name: each for name, each in features.extractors.items() if name not in encoders}
    defaults = {name: default_encoder(each) for name, each in without_one.items()}
    # One encoder under two names would be fitted twice, and keep only the second dictionary.
    given = {name: copy.deepcopy(each) for name, each in encoders.items()}
    return StreamEncoder({name: Stream(name, each) for name, each in (given | defaults).items()})
