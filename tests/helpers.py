import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lasc_torch as lt
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.encoders.streams import Stream, StreamEncoder
from lasc_torch.experiments.layouts import VOC_CLASSES
from lasc_torch.pipeline.image_source import ImageSource
from lasc_torch.pipeline.pictures import Pictures

ROOT = Path(__file__).parents[1]
PYRAMID = ((1, 1), (3, 1), (2, 2))
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
KORNIA = pytest.param("kornia", marks=pytest.mark.skipif(not find_spec("kornia"), reason="kornia is absent"))
ENCODERS = {
    "lasc": lambda dim, **more: lt.LASC(dim, 5, 3, **more),
    "likelihood": lambda dim, **more: lt.LASC(dim, 5, 3, proximity="likelihood", weighting="ridge", **more),
    "residual": lambda dim, **more: lt.LASC(dim, 5, 3, proximity="residual", **more),
    "mixture": lambda dim, **more: lt.LASC(dim, 5, 4, proximity="mixture", **more),
    "fisher": lambda dim, **more: lt.FisherVector(dim, 4, pca_dim=5, n_iter=4, **more),
    "vlad": lambda dim, **more: lt.VLAD(dim, 5, **more),
    "netvlad": lambda dim, **more: lt.VLAD(dim, 5, assignment="soft", **more),
    "llc": lambda dim, **more: lt.LLC(dim, 9, 3, **more),
    "super_vector": lambda dim, **more: lt.SuperVector(dim, 5, **more),
    "sparse_coding": lambda dim, **more: lt.SparseCoding(dim, 12, n_iter=3, **more),
    "bag_of_words": lambda dim, **more: lt.BagOfWords(dim, 9, **more),
}


def blobs(n, dim, seed=0, dtype=torch.float32):
    """Six overlapping clusters, each stretched in its own way."""
    shape, generator = torch.Generator().manual_seed(dim), torch.Generator().manual_seed(seed)
    centers, stretch = torch.randn(6, dim, generator=shape), torch.rand(6, dim, generator=shape) + 0.3
    which = torch.randint(6, (n,), generator=generator)
    return (centers[which] + stretch[which] * torch.randn(n, dim, generator=generator)).to(dtype)


def random_bags(lengths, dim, seed=1):
    n = sum(lengths)
    xy = torch.rand(n, 2, generator=torch.Generator().manual_seed(seed))
    return lt.Bags(blobs(n, dim, seed), torch.tensor([0, *lengths]).cumsum(0), xy)


def fitted(name, dim=8, **more):
    return ENCODERS[name](dim, **more).fit(blobs(600, dim), kmeans="torch")


def small_classifier(**more):
    encoder = lt.LASC(128, 4, 4, pyramid=((1, 1), (2, 1)))
    return lt.ImageClassifier(**{"features": lt.DenseSIFT((4,)), "encoder": encoder} | more)


def image_source(images, features, device):
    pictures = Pictures(images, ImageSettings())
    pictures.survey()
    return ImageSource(pictures, features, device)


def close(actual, expected, tolerance=1e-4):
    actual, expected = (torch.as_tensor(t).detach().cpu().double() for t in (actual, expected))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def smooth_images(n, side=45, seed=0):
    """Colour noise with structure at SIFT's scale. A side of 45 centres the grid of `DenseSIFT((4,))`."""
    coarse = torch.rand(n, 3, 9, 9, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, side, mode="bicubic").clamp(0, 1)


def small_streams(**more):
    """A classifier shaped like `preset="compact"`, with small dictionaries."""
    upright = lt.SymmetricLASC(130, 16, 4, count_share=0.25)
    streams = {
        "upright": Stream("sift", upright, 0.7, choices=({"invariance": "none"}, {"power": 0.5})),
        "turned": Stream("sift", upright.with_settings(invariance="turns"), 0.2),
        "color": Stream("color", lt.LASC(48, 3, 4, count_share=0.5), 0.1, channels=(48, 96)),
    }
    features = {"sift": lt.WithPosition(lt.DenseSIFT((4,))), "color": lt.DenseColor(4)}
    return lt.ImageClassifier(features, StreamEncoder(streams), **more)


class TinyTransformer(torch.nn.Module):
    """Patches of 8 pixels, a class token that sums them up, and two layers of 6 and 10 channels."""

    def __init__(self):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 6, 8, 8)
        self.early = torch.nn.Tanh()
        self.late = torch.nn.Linear(6, 10)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).mT
        return self.late(self.early(torch.cat([tokens.square().mean(1, keepdim=True), tokens], 1)))


def write_voc(root, parts):
    """`parts` has the images of each list."""
    for folder in ("ImageSets/Main", "JPEGImages"):
        (root / folder).mkdir(parents=True)
    for name, paths in parts.items():
        images = {f"{name}{i}": path for i, path in enumerate(paths)}
        (root / f"ImageSets/Main/{name}.txt").write_text("\r\n".join(images))
        for i, label in enumerate(VOC_CLASSES):
            marks = {key: 1 if path.parent.name[0] == "fsu"[i % 3] else -1 for key, path in images.items()}
            marks[f"{name}0"] = 0
            (root / f"ImageSets/Main/{label}_{name}.txt").write_text(
                "".join(f"{k} {m:2}\r\n" for k, m in marks.items())
            )
        for key, path in images.items():
            shutil.copy(path, root / f"JPEGImages/{key}.jpg")
    return root


def write_stripes(root, counts):
    """Faint ones, so that the classes share clusters: residuals about a class's own centres sum to zero."""
    rng = np.random.default_rng(0)
    for part, count in counts.items():
        for name, (down, across) in {"flat": (1, 0), "slanted": (0.7, 0.7), "upright": (0, 1)}.items():
            (folder := root / part / name).mkdir(parents=True)
            for i in range(count):
                y, x = np.mgrid[: 56 + 4 * (i % 2), :64]
                wave = np.sin((down * y + across * x) * 0.6 + rng.uniform(0, 6))
                pixels = 128 + 22 * wave + rng.normal(0, 40, wave.shape)
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{i}.png")
    return root


def forbid(extractor_class, monkeypatch):
    """From now on it is an error to have such an extractor describe anything."""
    for method in ("forward", "describe", "sample"):
        monkeypatch.setattr(extractor_class, method, None)
