"""Several feature extractors under their names."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from lasc_torch._support.registration import register
from lasc_torch.bags import Bags
from lasc_torch.features.base import Features, Images
from lasc_torch.storage.forms import Form, Loading, Stored


class _StreamsForm(Form):
    def take_apart(self, model: Any) -> Stored:
        return Stored(model.extractors, {})

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        return kind(stored.settings)


@register
class FeatureStreams(nn.ModuleDict):
    """Extractors by name. A call gives what a `StreamEncoder` takes: each one's `Bags` under its name."""

    _form = _StreamsForm()

    def __init__(self, extractors: Mapping[str, Features]) -> None:
        if not extractors or not all(isinstance(each, Features) for each in extractors.values()):
            raise TypeError("a dict of features must hold one or more of lasc_torch's Features objects")
        try:
            super().__init__(dict(extractors.items()))
        except (KeyError, TypeError) as error:
            raise ValueError(f"give the streams other names, such as 'sift' and 'color': {error}") from error

    @property
    def extractors(self) -> dict[str, Features]:
        """The extractors, by name."""
        return {name: each for name, each in self.items() if isinstance(each, Features)}

    def forward(self, images: Images) -> dict[str, Bags]:
        return {name: features(images) for name, features in self.items()}
