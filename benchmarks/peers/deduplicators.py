"""`imagehash` and `imagededup`, each giving how alike every two images are: `(N, N)`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import imagehash
import numpy as np
import timm
import torch
import torch.nn.functional as F
from imagededup import methods
from imagededup.utils import CustomModel
from imagededup.utils.models import MobilenetV3
from PIL import Image
from torch import Tensor

Likeness = Callable[[Sequence[Path]], Tensor]


def _agreement(bits: np.ndarray) -> Tensor:
    """From `(N, orientations, bits)` to the most bits that any orientation of one shares with the other."""
    signs = 2 * torch.from_numpy(bits).float() - 1
    return torch.stack([each @ signs[:, 0].T for each in signs.unbind(1)]).amax(0)


def _imagehash(hash_of: Callable[..., imagehash.ImageHash], turns: bool, paths: Sequence[Path]) -> Tensor:
    def bits(path: Path) -> list[np.ndarray]:
        with Image.open(path) as image:
            views = [image, *(image.transpose(way) for way in Image.Transpose if turns)]
            return [hash_of(view).hash.ravel() for view in views]

    return _agreement(np.array(list(map(bits, paths))))


def _imagededup_hash(method: type, paths: Sequence[Path]) -> Tensor:
    hashes = map(bytes.fromhex, map(method(verbose=False).encode_image, paths))
    return _agreement(np.unpackbits(np.array(list(map(list, hashes)), np.uint8), 1)[:, None])


def _imagededup_network(name: str, paths: Sequence[Path]) -> Tensor:
    """Its own networks download from torchvision's server. This is how it takes one from a hub."""
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    method = methods.CNN(verbose=False, model_config=CustomModel(name, network, MobilenetV3.transform))
    codes = F.normalize(torch.from_numpy(np.concatenate(list(map(method.encode_image, paths)))))
    return codes @ codes.T


def peers() -> Iterator[tuple[str, str, Likeness]]:
    """Each library's name, a setting, and the function."""
    for name in ("phash", "dhash", "whash"):
        for size in (8, 16):
            hash_of = partial(getattr(imagehash, name), hash_size=size)
            yield "imagehash", f"{name} of {size**2} bits", partial(_imagehash, hash_of, False)
            if name == "phash":
                yield (
                    "imagehash, in 8 orientations",
                    f"{name} of {size**2} bits",
                    partial(_imagehash, hash_of, True),
                )
    for method in (methods.PHash, methods.DHash):
        yield "imagededup, a hash", method.__name__, partial(_imagededup_hash, method)
    for name in ("mobilenetv3_small_100.lamb_in1k", "efficientnet_b0.ra_in1k"):
        yield "imagededup, a network", name, partial(_imagededup_network, name)
