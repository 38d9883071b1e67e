"""What all splits of a run have in common, and how its processes share out the images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from lasc_torch._support import distributed
from lasc_torch._support.progress import counted
from lasc_torch._support.stopwatch import Stopwatch
from lasc_torch.experiments.cache import Cache, class_digests, weights_digest
from lasc_torch.experiments.config import Config, Variant
from lasc_torch.features.base import Features
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.sources import Source
from lasc_torch.pipeline.survey import Glance


@dataclass
class Job:
    """One `lasc run`.

    Attributes:
        config: What is asked for.
        variants: The config's encoders.
        glances: What each image looks like.
        digests: A hash of each image's bytes.
        cache: Where finished work lies.
        device: This process's device.
        watch: It times the stages.
        progress: Whether to show bars.
    """

    config: Config
    variants: list[Variant]
    glances: dict[Path, Glance]
    digests: dict[Path, str]
    cache: Cache
    device: torch.device
    watch: Stopwatch
    progress: bool

    def source(self, paths: list[Path], features: Features) -> ImageSource:
        """The bags of these images, which have been checked already."""
        return self._sources[features].select(self._rows[path] for path in paths)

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

    @cached_property
    def feature_keys(self) -> dict[Features, str]:
        """For each extractor, a hash of all that its descriptors depend on besides the images."""
        return {
            features: self._feature_key(features) for features in {each.features for each in self.variants}
        }

    @cached_property
    def _sources(self) -> dict[Features, ImageSource]:
        """For each extractor one source of all images, so that splits share the descriptors that it keeps."""
        paths = list(self.glances)
        glances = list(self.glances.values())
        settings = self.config.features.image_settings()
        return {
            features: ImageSource(paths, features, settings, self.device, glances, read_often=True)
            for features in self.feature_keys
        }

    @cached_property
    def _rows(self) -> dict[Path, int]:
        return {path: row for row, path in enumerate(self.glances)}

    def _feature_key(self, features: Features) -> str:
        loading = self.config.features.image_settings()
        identity = class_digests(type(features)), features.settings(), weights_digest(features)
        return self.cache.key(identity, loading, self.device.type)
