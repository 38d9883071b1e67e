"""The presets' parts in format version 2: `python -m tests.release.format_2_streams FOLDER`."""

import sys
from pathlib import Path

import torch

import lasc_torch as lt
from tests.helpers import small_streams
from tests.release import format_2, pin


def _models(inputs):
    pixels = torch.tensor(inputs["pixels"])
    features = lt.WithPosition(lt.DenseSIFT((4,)), 0.75)
    deep = lt.ImageClassifier(lt.Backbone(pin.small_network(), sizes=(32,)), preset="deep")
    return {
        "average": lt.Average(8, pyramid=((2, 1),)),
        "dense_color": lt.DenseColor(4),
        "with_position": features,
        "symmetric_lasc": lt.SymmetricLASC(130, 8, 3).fit(features(pixels)),
        "streams": small_streams().fit(pixels, inputs["image_labels"]),
        "deep_preset": deep.fit(pixels, inputs["image_labels"]),
    }


if __name__ == "__main__":
    format_2.write(Path(sys.argv[1]), _models, "outputs_of_streams.npz")
