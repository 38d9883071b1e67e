"""The features and the dictionary that find defects, when the user chooses none."""

from collections.abc import Sequence

from lasc_torch.encoders.lasc import LASC
from lasc_torch.features.backbone import Backbone, PreferredSizes

_DESCRIPTORS_A_SUBSPACE = 512
_MOST_SUBSPACES = 64
_MOST_DIRECTIONS = 32


def defect_features(
    model: str = "resnet18.a1_in1k", layer: Sequence[str] | None = None, sizes: Sequence[int] | None = None
) -> Backbone:
    """A network's descriptors at unit length, and for a convolutional one averaged over 3 x 3 places.

    Args:
        model: The network's name.
        layer: By default a ResNet's two middle stages, and any other network's last layer.
        sizes: By default 256 pixels, or the nearest size in whole patches.
    """
    network = Backbone(model, layer, sizes or PreferredSizes((256,)))
    if layer is None and hasattr(network.model, "layer3"):
        layer = ("layer2", "layer3")
    return network.with_settings(
        layer=layer or network.layer,
        sizes=network.sizes,
        window=1 if network.patch_size else 3,
        unit_length=True,
        precision="auto",
    )


def defect_encoder(in_features: int, n_descriptors: int) -> LASC:
    """As many subspaces as the descriptors can fill, each of far fewer directions than there are.

    Example:
        >>> one_image, hundreds = defect_encoder(384, 1024), defect_encoder(384, 100_000)
        >>> one_image.n_subspaces, hundreds.n_subspaces, hundreds.subspace_dim
        (2, 64, 32)
    """
    if in_features < 2:
        raise ValueError("descriptors of one number leave no room beside a subspace; choose other features")
    n_subspaces = max(1, min(_MOST_SUBSPACES, n_descriptors // _DESCRIPTORS_A_SUBSPACE))
    subspace_dim = max(1, min(_MOST_DIRECTIONS, in_features // 4, n_descriptors // 8))
    return LASC(in_features, n_subspaces, subspace_dim, k=min(3, n_subspaces))
