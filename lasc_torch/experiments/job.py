"""What all splits of a run have in common, and how its processes share out the images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from lasc_torch._support import distributed
from lasc_torch._support.progress import counted
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.experiments.cache import Cache, class_digests, weights_digest
from lasc_torch.experiments.config import Config, Variant
from lasc_torch.experiments.protocols import Split
from lasc_torch.features.base import Features
from lasc_torch.features.streams import FeatureStreams
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.pipeline.precision import set_precision
from lasc_torch.pipeline.sources import Source
from lasc_torch.tasks.classify.stages import Stages, stages


@dataclass
class Job:
    """One `lasc run`.

    Attributes:
        config: What is asked for.
        variants: The config's encoders. A preset's depend on the split.
        pictures: All images, surveyed.
        digests: A hash of each image's bytes, in the order of `pictures`.
        cache: Where finished work lies.
        device: This process's device.
        watch: It times the stages.
        progress: Whether to show bars.
    """

    config: Config
    variants: list[Variant]
    pictures: Pictures
    digests: dict[Path, str]
    cache: Cache
    device: torch.device
    watch: Stopwatch
    progress: bool
    _preset_stages: dict[str, Stages] = field(default_factory=dict)
    _feature_keys: dict[Features, str] = field(default_factory=dict)

    def variants_on(self, split: Split) -> list[Variant]:
        """The config's encoders, and its presets as `ImageClassifier` would build them for this split."""
        presets = [
            Variant(method, {}, {}, *self._stages(str(method.preset), split))
            for method in self.config.presets
        ]
        for variant in self.variants + presets:
            # A method may name a precision of its own.
            precision = self.config.precision if variant.method.preset else "auto"
            set_precision(precision, variant.features, variant.blank, self.device)
        return self.variants + presets

    def source(self, paths: list[Path], features: Features | FeatureStreams) -> ImageSource:
        """The bags of these images. All sources share the descriptors that any has kept."""
        return self._source.described_by(features).select(self._rows[path] for path in paths)

    def my_parts(self, parts: Sequence[Source], title: str) -> Iterator[int]:
        """The numbers of this process's parts. It ends once every process has been through its own."""
        numbers = distributed.my_share(range(len(parts)))
        mine = [parts[number] for number in numbers]
        for _, number in zip(counted(mine, title, sum(map(len, mine)), self.progress), numbers, strict=True):
            yield number
        distributed.wait_for_all()

    @staticmethod
    def is_done(file: Path) -> bool:
        """Whether a result is there. All processes get one answer, so that they take the same steps."""
        return distributed.from_first(file.exists())

    def feature_key(self, features: Features) -> str:
        """A hash of all that an extractor's descriptors depend on besides the images."""
        if features not in self._feature_keys:
            identity = class_digests(type(features)), features.settings(), weights_digest(features)
            self._feature_keys[features] = self.cache.key(
                identity, self.pictures.settings, self.pictures.ranges, self.device.type
            )
        return self._feature_keys[features]

    def _stages(self, preset: str, split: Split) -> Stages:
        if preset == "compact":
            glances = [self.pictures.glances[self._rows[path]] for path in split.train.paths]
            with torch.device("meta"):
                return stages(preset, None, None, glances)
        # The others do not depend on the images, and a network is slow to build and large.
        if preset not in self._preset_stages:
            self._preset_stages[preset] = stages(preset, None, None)
        return self._preset_stages[preset]

    @cached_property
    def _source(self) -> ImageSource:
        return ImageSource(self.pictures, Features(), self.device, keeping="all")

    @cached_property
    def _rows(self) -> dict[Path, int]:
        return {path: row for row, path in enumerate(self.digests)}
