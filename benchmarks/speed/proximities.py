"""Each proximity's time from a photo's pixels to its code, and the recall of its shortlist.

The dictionaries come from 300 of VOC 2007's photos, and 8 others are timed.
"""

from collections.abc import Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, race
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.experiments import layouts
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.pipeline.sampling import fit_dictionaries
from lasc_torch.tasks.classify.stages import default_encoder
from testbed.pooling import pool_images


def run(setup: Setup) -> Iterator[Row]:
    (train, _), *_ = layouts.read_dataset(setup.data / "voc2007", "voc2007").partitions
    sift = lt.DenseSIFT()
    n_fitted = setup.amount(300, 10)
    pictures = Pictures(train.paths[:n_fitted], ImageSettings())
    pictures.survey()
    photos = [lt.load_image(path).to(setup.device) for path in train.paths[n_fitted : n_fitted + 8]]
    center, mixture = (
        default_encoder(sift, size=setup.n_entries, proximity=each) for each in ("center", "mixture")
    )
    for encoder in (center, mixture):
        fit_dictionaries(encoder, ImageSource(pictures, sift, setup.device), seed=0, max_samples=1_000_000)
    encoders = {
        "center": center,
        "mixture": mixture,
        "likelihood, shortlist 8": center.with_settings(proximity="likelihood", shortlist=8),
        "likelihood, shortlist auto": center.with_settings(proximity="likelihood", shortlist="auto"),
        "likelihood": center.with_settings(proximity="likelihood"),
    }

    def encode(encoder: lt.LASC) -> torch.Tensor:
        return encoder.normalize(pool_images(sift, encoder, photos))

    seconds = race(3, **{name: partial(encode, encoder) for name, encoder in encoders.items()})
    descriptors = sift(photos).values[::10]
    descriptors = descriptors[descriptors.any(1)]
    for name, encoder in encoders.items():
        winners = encoder.with_settings(shortlist=encoder.size).search(descriptors).indices
        is_found = (winners[:, :, None] == encoder.search(descriptors).indices[:, None]).any(2)
        yield {
            "proximity": name,
            "ms a photo": 1e3 * seconds[name] / len(photos),
            "times the default": seconds[name] / seconds["center"],
            "winners found": f"{is_found.float().mean():.1%}",
        }
