"""One batch of pixels through the pipeline's own step."""

import torch
from torch import Tensor

import lasc_torch as lt
from lasc_torch.features.base import Images
from lasc_torch.pipeline.pixels_to_sums import pool_by_short_cut


@torch.no_grad()
def pool_images(features: lt.Features, encoder: lt.Encoder, images: Images) -> Tensor:
    """`encoder.pool(features(images))` as a task computes it: by the short cut, where there is one."""
    sums = pool_by_short_cut(features, encoder, images)
    return encoder.pool(features(images)) if sums is None else sums
