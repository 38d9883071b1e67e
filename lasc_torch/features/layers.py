"""Reading the layers inside any network, as feature maps."""

import inspect
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

FACETS = ("token", "query", "key", "value")

_COMMON_PATCH_SIZES = (16, 14, 8, 32, 4)
_MOST_PREFIX_TOKENS = 8


class Tap(NamedTuple):
    """A place from which a feature map is read."""

    module: str
    """The name of the submodule whose output is taken."""
    third: int | None = None
    """Which third of its channels, where one projection makes the queries, the keys and the values."""
    channels_last: bool = False
    """Whether a map comes out as `(B, H, W, D)`."""
    has_class_token: bool = True
    """False where the tokens before the patches' are only registers."""
    is_unrolled: bool = False
    """Whether the tokens come in Hiera's order, and not row by row."""


class NetworkError(ValueError):
    """A network's own `ValueError`, as opposed to one about its layers."""


class _AllReadError(Exception):
    """Leaves a network once its last wanted layer has run."""


def find_tap(model: nn.Module, layer: str, facet: str) -> Tap:
    """Where to read a layer's own output, or the queries, keys or values of the last attention in it."""
    if layer not in dict(model.named_modules()):
        children = ", ".join(name for name, _ in model.named_children())
        raise ValueError(f"the model has no layer {layer!r}; its top-level layers are {children}")
    tap = Tap(layer) if facet == "token" else _projection(model, layer, facet)
    if takes_tokens_as_they_come(model):
        return tap
    return tap._replace(
        has_class_token=all(getattr(module, "cls_token", True) is not None for module in model.modules()),
        is_unrolled=_hiera_in(model) is not None and "embed" not in tap.module,
    )


def take_tokens_as_they_come(model: Any) -> None:
    """From now on this network's tokens count as row by row, and the first as the class token."""
    model.lasc_tokens_as_they_come = True


def takes_tokens_as_they_come(model: nn.Module) -> bool:
    """Whether `take_tokens_as_they_come` was called on it."""
    return hasattr(model, "lasc_tokens_as_they_come")


def _projection(model: nn.Module, layer: str, facet: str) -> Tap:
    inner_names = [name for name, _ in model.get_submodule(layer).named_modules(prefix=layer)]
    for name in reversed(inner_names):
        own_name = name.rpartition(".")[2]
        if own_name in (facet, f"{facet[0]}_proj"):
            return Tap(name)
        if own_name == "qkv":
            return Tap(name, third="qkv".index(facet[0]))
    raise ValueError(
        f"facet={facet!r} needs an attention layer's projection, and {layer or 'the model'!r} holds none; "
        "name a block of a timm or Hugging Face transformer with layer=, or leave facet out"
    )


def last_spatial_layer(model: nn.Module, images: Tensor) -> str:
    """The last stage that gives a map or tokens. The empty name is the model itself."""
    is_spatial: dict[str, bool] = {}

    def note(name: str, output: Any) -> None:
        # A list from the model itself is of its stages, as timm's `features_only` gives them.
        if isinstance(output, list) or (name and isinstance(output, Mapping)):
            output = main_output(output)
        is_spatial.pop(name, None)
        is_spatial[name] = isinstance(output, Tensor) and output.ndim > 2 and output.shape[2] > 1

    layers = [*model.named_children(), ("", model)]
    names = [name for name, layer in layers if "pool" not in name or isinstance(layer, nn.Sequential)]
    # Some networks call their blocks one by one, and never the list of them.
    lists = [(name, layer) for name, layer in layers if isinstance(layer, nn.ModuleList | nn.Sequential)]
    list_of = {f"{name}.{block}": name for name, each in lists if name for block, _ in each.named_children()}
    with listening(model, [*names, *list_of], note):
        _call(model, images)
    stages = [name for name, spatial in is_spatial.items() if spatial and list_of.get(name) not in is_spatial]
    if not stages:
        raise ValueError("no stage of the model gives a feature map or tokens; name one with layer=")
    return stages[-1]


def read_outputs(model: nn.Module, images: Tensor, taps: Sequence[Tap]) -> list[Tensor]:
    """Run a network as far as its last tap, and return the output at each."""
    wanted = {tap.module for tap in taps}
    outputs: dict[str, Any] = {}

    def keep(name: str, output: Any) -> None:
        output = main_output(output)
        # A copy, as the next layer may work in place.
        outputs.setdefault(name, output.clone() if isinstance(output, Tensor) else None)
        # An export cannot trace an exception. It drops the unused layers from its graph instead.
        if outputs.keys() == wanted and not torch.compiler.is_exporting():
            raise _AllReadError

    with listening(model, wanted, keep), suppress(_AllReadError):
        _call(model, images)
    if outputs.keys() != wanted:
        raise ValueError(f"the model never calls its layer {min(wanted - outputs.keys())!r}; choose another")
    for name, output in outputs.items():
        # Within Swin's attention, each window is an entry of the batch.
        if output is None or output.shape[:1] != images.shape[:1]:
            raise ValueError(f"the layer {name!r} gives no tensor for each image; choose another layer")
    return [_in_rows(model, outputs[tap.module]) if tap.is_unrolled else outputs[tap.module] for tap in taps]


def _hiera_in(model: nn.Module) -> Any:
    return next((module for module in model.modules() if hasattr(module, "reroll")), None)


def _in_rows(model: nn.Module, tokens: Tensor) -> Tensor:
    """Hiera's tokens `(B, N, D)`, row by row. How many there are shows the stage."""
    hiera = _hiera_in(model)
    schedule = hiera.schedule if hasattr(hiera, "schedule") else hiera.reroll.schedule
    for stage, (_, grid) in schedule.items():
        if tokens.shape[1:-1] == (math.prod(grid),):
            return hiera.reroll(tokens, stage).flatten(1, 2)
    return tokens


def as_feature_map(output: Tensor, tap: Tap, image_shape: Sequence[int], patch_size: int | None) -> Tensor:
    """A tap's output for images of `image_shape`, `(H, W)`, as a map `(B, D, rows, columns)`."""
    if tap.third is not None:
        output = output.chunk(3, -1)[tap.third]
    if output.ndim == 4:
        return output.permute(0, 3, 1, 2) if tap.channels_last else output
    grid = _token_grid(output.shape[1], image_shape, patch_size) if output.ndim == 3 else None
    if grid is None:
        raise ValueError(
            f"the layer gives shape {tuple(output.shape)}, which is neither a feature map nor a grid of "
            "patch tokens; choose another layer"
        )
    rows, columns = grid
    return output[:, -rows * columns :].mT.unflatten(2, grid)


def class_token(
    output: Tensor, tap: Tap, image_shape: Sequence[int], patch_size: int | None
) -> Tensor | None:
    """The first of the tokens before the patches', `(B, D)`, or None if a tap's output has no such token."""
    _, _, rows, columns = as_feature_map(output, tap, image_shape, patch_size).shape
    if not tap.has_class_token or output.ndim != 3 or output.shape[1] == rows * columns:
        return None
    return output[:, 0] if tap.third is None else output[:, 0].chunk(3, -1)[tap.third]


def _token_grid(n_tokens: int, image_shape: Sequence[int], patch_size: int | None) -> tuple[int, int] | None:
    """The rows and columns of patches, which follow a few class or register tokens.

    Where the model states no patch size, or merges its patches on the way, the common size that leaves
    the fewest tokens over is taken: 17 tokens of a 56 x 56 image are 1 + 4 x 4, and not 8 + 3 x 3.
    """
    height, width = image_shape
    for candidates in ([patch_size] if patch_size else [], _COMMON_PATCH_SIZES):
        grids = [(height // patch, width // patch) for patch in candidates if patch <= min(height, width)]
        fitting = [grid for grid in grids if 0 <= n_tokens - grid[0] * grid[1] <= _MOST_PREFIX_TOKENS]
        if fitting:
            return max(fitting)
    return None


@contextmanager
def listening(model: nn.Module, names: Iterable[str], listener: Callable[[str, Any], None]) -> Iterator[None]:
    """Tell `listener` each named layer's output, in this thread's calls only."""
    threads = {threading.get_ident()}

    def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if threading.get_ident() in threads:
            listener(name, output)

    with ExitStack() as hooks:
        # Another thread may have copied the network meanwhile, and the hooks with it.
        hooks.callback(threads.clear)
        for name in names:
            hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


def _call(model: nn.Module, images: Tensor) -> None:
    # Most of Hugging Face's transformers take only the size that they were trained at, unless told.
    options = {"interpolate_pos_encoding"} & inspect.signature(model.forward).parameters.keys()
    try:
        model(images, **dict.fromkeys(options, True))
    except ValueError as error:
        raise NetworkError(*error.args) from error


def main_output(output: Any) -> Any:
    """The features, from a layer that returns other things beside them."""
    if isinstance(output, Mapping):
        return output.get("last_hidden_state")
    if isinstance(output, list):
        return output[-1]
    return output[0] if isinstance(output, tuple) else output
