"""A network of its own class and with its own keys, in which a layer's code reaches the classifier.

    images -> ... -> layer -> ... -> the network's pooling -> [pooled, code] -> classifier
                       '-> model.lasc ---------------------------------'

One hook notes the layer's output, and another appends its code. They hold nothing themselves, so that
copies, replicas and threads share nothing by them.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lasc_torch.features.layers import main_output
from lasc_torch.heads.pooling import Pooling
from lasc_torch.heads.sites import Site


class _Pass(threading.local):
    """The forward pass that this thread is in."""

    pooling: Pooling | None = None
    """None outside a pass, and once the code has been appended."""
    inner: Tensor | None = None
    """The output of the layer that is encoded."""


_PASS = _Pass()


def _run(method: Callable[[], Any], pooling: Pooling, inner: Tensor | None = None) -> tuple[Any, Any]:
    """Call a network's method with the two hooks at work. Return its result, and the layer's output."""
    _PASS.pooling, _PASS.inner = pooling, inner
    try:
        return method(), _PASS.inner
    finally:
        _PASS.pooling, _PASS.inner = None, None


def _note_the_layer(_module: nn.Module, _inputs: Any, output: Any) -> None:
    if _PASS.pooling is not None:
        # A copy, as the next layer may work in place.
        _PASS.inner = main_output(output).clone()


def _append_the_code(classifier: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if _PASS.pooling is None:
        return None
    if _PASS.inner is None:
        raise RuntimeError("the layer that LASC reads did not run; change the network before replace_pooling")
    joined = _PASS.pooling(inputs[0], _PASS.inner)
    # A classifier that has been wrapped since still has its own hook.
    _PASS.pooling = None
    if isinstance(classifier, nn.Linear) and classifier.in_features != joined.shape[-1]:
        raise RuntimeError(
            f"the classifier takes {classifier.in_features} features, and with the code there are "
            f"{joined.shape[-1]}; give a new classifier the in_features of the one that it replaces"
        )
    return joined, *inputs[1:]


def blank_pooling(network: Any, site: Site) -> Pooling:
    """On the device of the network's classifier, and in its dtype."""
    weight = network.get_submodule(site.classifier).weight
    return Pooling(site).to(weight.device, weight.dtype)


def join(network: Any, pooling: Pooling) -> None:
    """Add `pooling` to a network as `lasc`, in place, and make it one of the class that uses that."""
    network.__class__ = _joined_class(network.__class__, pooling.site)
    _add_pooling(network, pooling)


def _add_pooling(network: Any, pooling: Pooling) -> None:
    network.lasc = pooling.train(network.training)
    network.get_submodule(pooling.site.layer).register_forward_hook(_note_the_layer)
    _widen_the_classifier(network)


def _widen_the_classifier(network: Any) -> None:
    """The code's weights start as zeros, which leaves the logits as they were."""
    classifier = _classifier(network)
    weight = classifier.weight
    zeros = weight.new_zeros(len(weight), network.lasc.encoder.out_features, *weight.shape[2:])
    classifier.weight = nn.Parameter(torch.cat([weight.detach(), zeros], 1), weight.requires_grad)
    setattr(classifier, "in_features" if weight.ndim == 2 else "in_channels", classifier.weight.shape[1])
    if isinstance(network, _TimmMethods):
        vars(network)["head_hidden_size"] = classifier.weight.shape[1]


def _classifier(network: Any) -> Any:
    """The module that gets the code. It may be one that the user has put there since."""
    name = network.lasc.site.classifier
    try:
        classifier = network.get_submodule(name)
    except AttributeError:
        raise RuntimeError(
            f"the classifier {name!r} is gone; change the network before replace_pooling"
        ) from None
    if _append_the_code not in classifier._forward_pre_hooks.values():
        classifier.register_forward_pre_hook(_append_the_code)
    return classifier


@functools.cache
def _joined_class(base: Any, site: Site) -> Any:
    class Joined(base):
        @functools.wraps(base.__init__)  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            _add_pooling(self, blank_pooling(self, site))

        # Trainers read the signature.
        @functools.wraps(base.forward)
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            _classifier(self)
            return _run(lambda: base.forward(self, *args, **kwargs), self.lasc)[0]

        def __reduce_ex__(self, _: Any) -> Any:
            return _blank_instance, (base, site), self.__getstate__()

    bases: tuple[type, ...] = (Joined,)
    if all(hasattr(base, name) for name in ("forward_features", "forward_head", "reset_classifier")):
        bases = (_TimmMethods, Joined)
    elif issubclass(base, nn.Sequential):
        bases = (_SequentialMethods, Joined)
    # transformers looks up how to load and run a model by the name and the module of its class.
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__, "__doc__": base.__doc__}
    return type(base)(base.__name__, bases, names)


def _blank_instance(base: Any, site: Site) -> Any:
    return object.__new__(_joined_class(base, site))


class _SequentialMethods:
    """`lasc` is not one of the steps."""

    def __iter__(self: Any) -> Iterator[nn.Module]:
        return iter([step for name, step in self._modules.items() if name != "lasc"])


class _TimmMethods:
    """timm's two halves of a forward pass. Between them, the features carry the layer's output along."""

    def forward_features(self: Any, *args: Any, **kwargs: Any) -> Any:
        first_half = functools.partial(super().forward_features, *args, **kwargs)  # type: ignore[misc]
        if _PASS.pooling is not None:
            return first_half()
        features, inner = _run(first_half, self.lasc)
        main_output(features).lasc_inner = inner
        return features

    def forward_head(self: Any, features: Any, pre_logits: bool = False, **kwargs: Any) -> Any:
        if pre_logits:
            kwargs["pre_logits"] = True
        second_half = functools.partial(super().forward_head, features, **kwargs)  # type: ignore[misc]
        if _PASS.pooling is not None:
            return second_half()
        inner = getattr(main_output(features), "lasc_inner", None)
        if inner is None:
            raise ValueError(
                f"the head also reads {self.lasc.site.layer!r}, so it needs the very tensor that "
                "forward_features returned; to keep features, take forward_head(..., pre_logits=True)"
            )
        _classifier(self)
        return self.lasc(second_half(), inner) if pre_logits else _run(second_half, self.lasc, inner)[0]

    def reset_classifier(self: Any, *args: Any, **kwargs: Any) -> None:
        width = self.head_hidden_size
        super().reset_classifier(*args, **kwargs)  # type: ignore[misc]
        self.head_hidden_size = width
        # Some networks take the new classifier's width from that attribute, and others from their own.
        weight = getattr(_classifier(self), "weight", None)
        if weight is not None and weight.shape[1] != width:
            _widen_the_classifier(self)
