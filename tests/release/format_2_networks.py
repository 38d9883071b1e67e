"""Networks that are now read otherwise: `python -m tests.release.format_2_networks FOLDER`.

Commit 9583c0d wrote the kept files, under transformers 5.17.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

import lasc_torch as lt

IMAGE = (torch.arange(3 * 40 * 40).view(1, 3, 40, 40) * 0.37).sin() / 2 + 0.5


def blank_network(name):
    if name == "hiera":
        return timm.models.hiera.Hiera((32, 32), embed_dim=2, stages=(1, 1, 1, 1), num_classes=0)
    register = {"class_token": False, "reg_tokens": 1, "global_pool": "avg", "num_classes": 0}
    return timm.models.VisionTransformer(16, 8, embed_dim=4, depth=1, num_heads=1, **register)


def _backbones(folder):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    config = transformers.Dinov2Config(
        **sizes, image_size=16, patch_size=4, use_swiglu_ffn=True, initializer_range=0.5
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    layers = ("encoder.layer.0.attention.attention.value", "layernorm")
    return {
        "dinov2": lt.Backbone(folder, layers, (18,), mean=(0, 0, 0), std=(1, 1, 1)),
        "hiera": lt.Backbone(blank_network("hiera"), "blocks.0", (32,), window=3),
        "register": lt.Backbone(blank_network("register"), sizes=(16,), class_token=True),
    }


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        backbones = _backbones(scratch)
    for name, backbone in backbones.items():
        lt.save(backbone, out / f"{name}.safetensors")
    np.savez(out / "outputs.npz", **{name: each(IMAGE).values.numpy() for name, each in backbones.items()})
