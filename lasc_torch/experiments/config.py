"""The config of `lasc run`, and the encoders that it asks for."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import ConfigDict, Field, model_validator

from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.presets import build_encoder
from lasc_torch.experiments.toml_files import Section
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.tasks.image_classifier import C_GRID

MAX_VARIANTS = 256
Count = Annotated[int, Field(ge=1, le=10**9)]
Costs = Annotated[
    list[Annotated[float, Field(gt=0, allow_inf_nan=False)]], Field(min_length=1, max_length=64)
]


class Data(Section):
    benchmark: Literal["voc2007", "caltech256", "mit67", "sun397", "folders"] = "folders"
    train_per_class: Annotated[list[Count], Field(max_length=64)] = []
    test_per_class: Count | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    reserve: Count | None = None
    validation: bool = False


class Features(Section):
    bin_sizes: list[int] = [4, 6, 8, 10, 12]
    stride: int = 4
    transform: str = "root"
    max_size: Count = 640

    def build(self) -> DenseSIFT:
        return DenseSIFT(self.bin_sizes, self.stride, transform=self.transform)


class Method(Section):
    """Any other key is a setting of the encoder."""

    model_config = ConfigDict(extra="allow")

    name: str
    encoder: str = "lasc"
    published: list[float] = []
    transform: str | None = None
    augment: bool = False
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    search: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


@dataclass(eq=False)
class Variant:
    """One encoder to measure."""

    method: Method
    swept: dict[str, Any]
    searched: dict[str, Any]
    features: Features
    blank: Encoder
    """On the meta device."""

    @property
    def name(self) -> str:
        return ", ".join([self.method.name, *(f"{key} = {value}" for key, value in self.swept.items())])


def _grid(choices: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


class Config(Section):
    title: str = "LASC"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    max_samples: Count = 5_000_000
    C: Costs = list(C_GRID)
    x_axis: str = "train_per_class"
    heat_map: bool = False
    data: Data = Data()
    features: Features = Features()
    method: Annotated[list[Method], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = sum(math.prod(map(len, [*m.sweep.values(), *m.search.values()])) for m in self.method)
        if count > MAX_VARIANTS:
            raise ValueError(f"it asks for {count:,} encoders and the limit is {MAX_VARIANTS}")
        if len({method.name for method in self.method}) < len(self.method):
            raise ValueError("two methods have the same name")
        for method in self.method:
            if len(method.published) not in (0, len(self.data.train_per_class) or 1):
                raise ValueError(
                    f"{method.name}: published needs a figure for each of train_per_class, or none"
                )
        for variant in self.variants():
            variant.features.build()
            if self.x_axis not in ("train_per_class", "code_size", *variant.swept):
                raise ValueError(
                    f"x_axis must be train_per_class, code_size or a key that {variant.name} sweeps"
                )
        if self.heat_map and self.method[0].encoder != "lasc":
            raise ValueError("heat_map needs the first method to be LASC")
        return self

    def variants(self) -> list[Variant]:
        found = []
        for method in self.method:
            features = self.features.changed(transform=method.transform or self.features.transform)
            for swept, searched in itertools.product(_grid(method.sweep), _grid(method.search)):
                settings = (method.model_extra or {}) | swept | searched
                try:
                    with torch.device("meta"):
                        blank = build_encoder(method.encoder, DenseSIFT.out_features, False, **settings)
                except (ValueError, TypeError) as error:
                    raise ValueError(f"method {method.name!r}: {error}") from error
                found.append(Variant(method, swept, searched, features, blank))
        return found
