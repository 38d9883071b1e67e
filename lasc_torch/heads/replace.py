"""One call that gives a classifier a LASC head."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lasc_torch.features import networks
from lasc_torch.features.layers import listening, main_output
from lasc_torch.heads import joined
from lasc_torch.heads.pooling import Pooling
from lasc_torch.heads.sites import Site, find_site, logits_of

Network = TypeVar("Network", bound=nn.Module)

_MOST_IMAGES = 2_000
_BATCH = 32


def replace_pooling(
    network: Network, images: Any = None, *, layer: str | None = None, seed: int = 0
) -> Network:
    """Give a classifier the LASC code of an earlier layer, beside what it pools itself.

    The code's weights in the classifier start as zeros, so the logits are the network's until it is trained.

    Args:
        network: An image classifier of timm, torchvision or transformers, or one like them. It is copied.
        images: What the dictionary is fitted on, prepared as for the network: a batch `(B, C, H, W)`, or a
            loader of batches, tuples or dicts, of which the first 2,000 images are read. With none, the
            result is a blank twin, for `load_state_dict` or `from_pretrained`.
        layer: The submodule whose output is encoded. By default it is the end of the last stage but one or,
            in a network of one stage such as a ViT, the middle block.
        seed: The seed of the dictionary.

    Returns:
        A network of the same class, with the same inputs and outputs, on the same device. It has a wider
        classifier, and one more submodule, `lasc`, which has no parameters.

    Example:
        >>> stages = nn.Conv2d(3, 8, 2, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 2, stride=2), nn.ReLU()
        >>> network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
        >>> images = torch.rand(4, 3, 32, 32)
        >>> model = replace_pooling(network, images)
        >>> torch.allclose(model(images), network(images), atol=1e-6)
        True
    """
    if not isinstance(network, nn.Module) or next(network.parameters(), None) is None:
        raise TypeError(f"expected a classifier, such as timm.create_model gives; got {network!r:.60}")
    if hasattr(network, "lasc"):
        raise ValueError("the network has a LASC head already; give the network that it was made from")
    wrappers = nn.DataParallel, nn.parallel.DistributedDataParallel, torch.jit.ScriptModule
    if isinstance(network, wrappers) or hasattr(network, "_orig_mod"):
        raise TypeError(
            "call replace_pooling on the network itself, and then wrap or compile what it returns"
        )

    with torch.inference_mode(False):
        model: Any = copy.deepcopy(network)
        batches = iter(()) if images is None else _batches(images, next(model.parameters()))
        first = next(batches, None)
        with _frozen(model):
            probe, expected = _probe_and_logits(model, first)
            site = find_site(model, probe, layer)
            pooling = joined.blank_pooling(model, site)
            if first is not None:
                _fit(pooling, model, chain([first], batches), seed)
        joined.join(model, pooling)
        if first is not None:
            with _frozen(model):
                _require_the_same(logits_of(model(probe)), expected, site)
    return model


def _probe_and_logits(model: nn.Module, images: Tensor | None) -> tuple[Tensor, Tensor]:
    """It is tried at its own size, so that a blank twin gets the same layer whatever the images were."""
    stem = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    side = networks.training_size(model)
    probe = next(model.parameters()).new_ones(2, stem.in_channels if stem else 3, side, side)
    try:
        return probe, logits_of(model(probe))
    except (RuntimeError, AssertionError, ValueError) as error:
        if images is None:
            raise ValueError(
                f"the network does not take images of shape {tuple(probe.shape[1:])}; give a batch that it "
                f"takes, even of noise if a state is to be loaded ({error})"
            ) from error
    return images[:2], logits_of(model(images[:2]))


def _fit(pooling: Pooling, model: nn.Module, batches: Iterator[Tensor], seed: int) -> None:
    # In evaluation mode, batch norms that never saw an image give features unlike any that training sees.
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    blank = [norm for norm in norms if norm.running_mean is not None and not norm.running_mean.any()]
    if blank:
        # One image may have no statistics of its own.
        batches = (each if len(each) > 1 else torch.cat([each, each.flip(3)]) for each in batches)
    for norm in blank:
        norm.training, norm.track_running_stats = True, False
    pooling.fit((_features(model, pooling.site, images) for images in batches), seed)
    for norm in blank:
        norm.training, norm.track_running_stats = False, True


def _features(model: nn.Module, site: Site, images: Tensor) -> tuple[Tensor, Tensor]:
    """What the network pools for its classifier, and the output of the layer."""
    pooled, inner = [], []
    classifier = model.get_submodule(site.classifier)
    with (
        classifier.register_forward_pre_hook(lambda _, inputs: pooled.append(inputs[0])),
        listening(model, [site.layer], lambda _, output: inner.append(main_output(output).clone())),
    ):
        model(images)
    return pooled[0], inner[0]


def _require_the_same(logits: Tensor, expected: Tensor, site: Site) -> None:
    tolerance = max(1e-2, 8 * torch.finfo(logits.dtype).eps) * expected.abs().max()
    if not (logits - expected).abs().max() <= tolerance:
        raise ValueError(
            f"the classifier {site.classifier!r} is more than a linear map, and the code would change its "
            "logits; give the network a plain nn.Linear"
        )


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    needs = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    model.eval().requires_grad_(False)
    yield
    for module, training in modes:
        module.training = training
    for parameter, requires_grad in needs:
        parameter.requires_grad = requires_grad


def _batches(images: Any, like: Tensor) -> Iterator[Tensor]:
    """The first images, a few at a time, as the network's weights `like` need them."""
    is_a_tuple_of_fields = isinstance(images, list | tuple) and [*map(_is_batch, images[:2])] == [True, False]
    is_one = is_a_tuple_of_fields or isinstance(images, Tensor | Mapping | str)
    count = 0
    for batch in [images] if is_one else images:
        pixels = _pixels(batch)[: _MOST_IMAGES - count]
        count += len(pixels)
        yield from (part.detach().to(like, copy=True) for part in pixels.split(_BATCH) if len(part))
        if count == _MOST_IMAGES:
            break
    if count == 0:
        raise ValueError("there are no images; give some, or None for a blank twin")


def _is_batch(field: Any) -> bool:
    return isinstance(field, Tensor) and field.ndim == 4


def _pixels(batch: Any) -> Tensor:
    """`(B, C, H, W)`, from a batch or from one sample of a data set."""
    fields: Iterable[Any] = [batch]
    if isinstance(batch, Mapping):
        fields = [batch["pixel_values"]] if "pixel_values" in batch else batch.values()
    elif isinstance(batch, list | tuple):
        fields = batch
    for field in fields:
        if isinstance(field, Tensor) and field.is_floating_point() and field.ndim in (3, 4):
            return field if field.ndim == 4 else field[None]
    raise TypeError(
        "images must be tensors of floats, (B, C, H, W), resized and normalised as the network takes them; "
        f"got {batch!r:.80}"
    )
