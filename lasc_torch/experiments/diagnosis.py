"""`lasc info`: what will run where, and whether the kernels are right on this card."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lasc_torch._support.environment import environment
from lasc_torch._support.seeds import seeded
from lasc_torch.backends import triton
from lasc_torch.backends.registry import Job
from lasc_torch.bags import Bags
from lasc_torch.dictionary.kmeans import faiss_obstacle
from lasc_torch.encoders.base import with_settings
from lasc_torch.encoders.lasc import LASC, PROXIMITIES
from lasc_torch.features.sift import DenseSIFT

TOLERANCE = 1e-3


def describe(device: torch.device, asked: bool) -> dict[str, Any]:
    if asked or device.type == "cuda":
        why = "as asked" if asked else "CUDA is present"
    else:
        why = "torch finds no GPU" if torch.version.cuda else "this build of torch has no CUDA"
    no_triton = (
        triton.BACKEND.obstacle(Job("search_centers", device))
        if device.type == "cuda"
        else "the Triton kernels need CUDA"
    )
    no_faiss, found = faiss_obstacle(device), environment(device)
    return {
        "device": f"{device} ({why})",
        "hardware": found["hardware"],
        "backend": f"torch ({no_triton})" if no_triton else "triton (installed, and the card supports it)",
        "k-means": f"torch ({no_faiss})" if no_faiss else "faiss (installed, and it can use this device)",
        **found["versions"],
    }


def _results(
    backend: str, device: torch.device, fitted: LASC, bags: Bags, images: Tensor
) -> Iterator[tuple[str, Tensor]]:
    yield ("dense SIFT", DenseSIFT((4, 6), transform="plain", backend=backend)(images.to(device)).values)
    for proximity in PROXIMITIES:
        encoder = with_settings(fitted, backend=backend, proximity=proximity).to(device)
        yield f"search by {proximity}", encoder.search(bags.values.to(device)).scores
    encoder = with_settings(fitted, backend=backend, trainable=True).to(device)
    values = bags.values.to(device, copy=True).requires_grad_()
    yield "projection", encoder.project(values)
    codes = encoder(Bags(values, bags.offsets, bags.to(device).xy))
    yield "pooling", codes
    codes.cos().mul(torch.arange(codes.shape[1], device=device)).sum().backward()
    for name, tensor in (("input", values), ("bases", encoder.dictionary.bases)):
        assert tensor.grad is not None
        yield f"gradient of the {name}", tensor.grad


def check_kernels(device: torch.device) -> dict[str, float]:
    """Each kernel's largest difference from the torch path, over the largest value."""
    generator = seeded(0)
    values, xy = torch.randn(300, 45, generator=generator), torch.rand(300, 2, generator=generator)
    bags, images = Bags(values, (0, 1, 1, 300), xy), torch.rand(2, 1, 37, 45, generator=generator)
    fitted = LASC(45, 7, 10, pyramid=((1, 1), (2, 1))).fit(bags, kmeans="torch")
    ours, theirs = (dict(_results(backend, device, fitted, bags, images)) for backend in ("triton", "torch"))
    return {
        name: float(((ours[name] - t).abs().max() / t.abs().max()).detach()) for name, t in theirs.items()
    }
