"""From images to an encoder's pooled sums, by the short cut where there is one."""

import torch
from torch import Tensor

from lasc_torch.dictionary.subspace_mixture import SubspaceMixture
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.symmetric_lasc import SymmetricLASC
from lasc_torch.features.base import Features, Images, check_images
from lasc_torch.features.position import WithPosition
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.ops.pool_sift_moments import has_pool_sift_moments, pool_sift_moments


@torch.no_grad()
def pool_by_short_cut(features: Features, encoder: Encoder, images: Images) -> Tensor | None:
    """`encoder.pool(features(images))` with no descriptor written out, or None if no kernel does that."""
    sift, position = features, 0.0
    if type(features) is WithPosition:
        sift, position = features.features, features.weight
    # Another subclass may compute something else.
    if type(sift) is DenseSIFT and type(encoder) in (LASC, SymmetricLASC) and len(images):
        assert isinstance(encoder, LASC)
        if encoder.in_features == features.out_features and _can_fuse(sift, encoder):
            return _fused(sift, position, encoder, images)
    return None


def _can_fuse(sift: DenseSIFT, lasc: LASC) -> bool:
    return (
        sift.descriptor == "vlfeat"
        and sift.transform != "dirichlet"
        and sift.backend in ("auto", lasc.backend)
        and lasc.proximity in ("center", "mixture")
        and lasc.weighting == "posterior"
        and has_pool_sift_moments(lasc.frames()[0], lasc.backend)
    )


def _fused(sift: DenseSIFT, position: float, lasc: LASC, images: Images) -> Tensor:
    lasc.check_fitted()
    check_images(images)
    bases, paired = lasc.pooling_bases()
    likelihood = None
    if isinstance(lasc.dictionary, SubspaceMixture):
        proximity = lasc._proximity
        assert proximity.n_shortlisted
        likelihood = (*lasc.dictionary.likelihood(lasc.dtype), proximity.n_shortlisted, proximity.discount)
    moments = pool_sift_moments(
        images,
        sift.bin_sizes,
        sift.stride,
        lasc.frames()[0],
        bases,
        root=sift.transform == "root",
        scale=lasc.center_scale(),
        k=lasc.k,
        pyramid=lasc.spatial_pyramid,
        position=position,
        likelihood=likelihood,
        paired=paired,
        **lasc._options,
    )
    return lasc.sums_from_moments(*moments)
