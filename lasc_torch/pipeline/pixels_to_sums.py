"""From images to an encoder's pooled sums."""

from torch import Tensor

from lasc_torch.encoders.base import Encoder
from lasc_torch.features.base import Features, Images


def pool_images(features: Features, encoder: Encoder, images: Images) -> Tensor:
    """`encoder.pool(features(images))`, `(B, cells, M, orders, width)`."""
    return encoder.pool(features(images))
