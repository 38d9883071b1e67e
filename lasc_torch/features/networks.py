"""Networks by name, from timm, torchvision or Hugging Face, and how to build them again offline."""

import difflib
import importlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from lasc_torch.features import hugging_face

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

_TIMM_OR_TORCHVISION_NAME = re.compile(r"(?:(timm|torchvision)/)?(\w[\w.-]*)")
_TIMM_ON_THE_HUB = re.compile(r"hf[-_]hub:(.*)")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

# With pretrained weights, torchvision builds some networks otherwise than without. These say how.
_TORCHVISION_OPTIONS = ("transform_input", "aux_logits", "image_size")
# The rest of a timm configuration says where to get weights, which a saved file must not choose.
_TIMM_CONFIGURATION = ("num_classes", "input_size", "fixed_input_size")


def download(name: str, pretrained: bool) -> nn.Module:
    """Build the network of this name, with its published weights or with random ones."""
    library, plain_name = _library_and_name(name)
    if library == "timm":
        return _timm_model(plain_name, pretrained)
    if library == "hf-hub":
        return _timm_model_on_the_hub(plain_name, pretrained)
    if library == "torchvision":
        return _torchvision_model(plain_name, weights="DEFAULT" if pretrained else None)
    if not (_HUB_NAME.fullmatch(name) or os.path.isdir(name)):
        raise _no_model_name(name)
    return hugging_face.download(name, pretrained)


def take_apart(name: str, model: nn.Module) -> tuple[str, dict[str, Any], dict[str, Tensor]]:
    """The arguments of `rebuild`. Of a folder's path, which would show the user's home, the end is kept."""
    library, _ = _library_and_name(name)
    if library == "transformers":
        name = name if _HUB_NAME.fullmatch(name) else f"./{Path(name).name}"
        return name, hugging_face.architecture(model), hugging_face.checkpoint(model)
    if library == "hf-hub":
        return name, dict(vars(model)["lasc_architecture"]), model.state_dict()
    options = _TORCHVISION_OPTIONS if library == "torchvision" else ()
    return name, {each: getattr(model, each) for each in options if hasattr(model, each)}, model.state_dict()


def rebuild(name: str, architecture: Mapping[str, Any], weights: Mapping[str, Tensor]) -> nn.Module:
    """Build a saved network. Whatever the arguments, no file or connection is opened."""
    library, plain_name = _library_and_name(name)
    if library in ("transformers", "hf-hub") and not architecture:
        raise _no_model_name(name)
    if library == "transformers":
        return hugging_face.rebuild(architecture, weights)
    options = {option: architecture[option] for option in _TORCHVISION_OPTIONS if option in architecture}
    if "aux_logits" in options:
        options["init_weights"] = False

    def blank() -> nn.Module:
        if library == "timm":
            return _timm_model(plain_name, pretrained=False)
        if library == "hf-hub":
            return _timm_model_as_described(architecture)
        return _torchvision_model(plain_name, weights=None, **options)

    # On the meta device the network takes no memory until the file's own tensors bear it out.
    with torch.device("meta"):
        blank().load_state_dict(weights, assign=True)
    network = blank()
    network.load_state_dict(weights)
    return network


def layer_today(name: str | None, model: nn.Module, layer: str) -> str:
    """What a saved network's layer is now called."""
    return hugging_face.layer_today(model, layer) if _is_from_hugging_face(name) else layer


def pixel_statistics(name: str | None, model: nn.Module) -> dict[str, Any]:
    """The `"mean"` and `"std"` of the pixels that a network was trained on; ImageNet's unless it says."""
    if _is_from_hugging_face(name):
        return _IMAGENET | hugging_face.pixel_statistics(name)
    stated = getattr(model, "pretrained_cfg", {})
    return {key: stated.get(key, default) for key, default in _IMAGENET.items()}


def patch_size(model: nn.Module) -> int | None:
    """The side of the patches into which a network cuts an image, or None if it cuts none."""
    stated = next((module.patch_size for module in model.modules() if hasattr(module, "patch_size")), None)
    side = stated[0] if isinstance(stated, Sequence) else stated
    if not isinstance(side, int):
        return None
    stem = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    patches_overlap = stem is not None and stem.stride[0] < stem.kernel_size[0] == side
    return None if patches_overlap else side


def training_size(model: nn.Module) -> int:
    """The side of the images that a network was made for: 224 unless it says."""
    stated = [
        getattr(getattr(model, "patch_embed", None), "img_size", None),
        getattr(model, "pretrained_cfg", {}).get("input_size"),
        getattr(getattr(model, "config", model), "image_size", None),
    ]
    size = next(filter(None, stated), 224)
    return size[-1] if isinstance(size, Sequence) else size


def _is_from_hugging_face(name: str | None) -> TypeGuard[str]:
    return name is not None and _library_and_name(name)[0] == "transformers"


def _library_and_name(name: str) -> tuple[str, str]:
    if on_the_hub := _TIMM_ON_THE_HUB.fullmatch(name):
        return "hf-hub", on_the_hub[1]
    match = _TIMM_OR_TORCHVISION_NAME.fullmatch(name)
    if match is None:
        return "transformers", name
    return match[1] or "timm", match[2]


def _timm_model(name: str, pretrained: bool) -> nn.Module:
    timm = _import_extra("timm")
    if not timm.is_model(name):
        raise _misspelt("timm has no model", name, [*timm.list_pretrained(), *timm.list_models()])
    try:
        return timm.create_model(name, pretrained=pretrained, **_for_any_size(name))
    except RuntimeError as error:
        if not re.match("Invalid pretrained tag|No pretrained weights", str(error)):
            raise
        raise _misspelt("timm has no weights for", name, timm.list_pretrained()) from None


def _for_any_size(name: str) -> dict[str, bool]:
    is_able = name.startswith(("vit_", "deit", "eva")) and "relpos" not in name
    return {"dynamic_img_size": True} if is_able else {}


def _timm_model_on_the_hub(repository: str, pretrained: bool) -> nn.Module:
    """It keeps a note of what builds it again without the Hub."""
    timm = _import_extra("timm")
    try:
        configuration, name, arguments = timm.models.load_model_config_from_hf(repository)
    except (OSError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise OSError(
            f"cannot get the timm model 'hf-hub:{repository}'; check its name and the connection, and leave "
            f"out 'hf-hub:' for a model of transformers ({cause})"
        ) from error
    options = _for_any_size(name)
    model = timm.create_model(f"hf-hub:{repository}", pretrained=pretrained, **options)
    model.lasc_architecture = {
        "name": name,
        "configuration": {key: configuration[key] for key in _TIMM_CONFIGURATION if key in configuration},
        "arguments": arguments | options,
    }
    return model


def _timm_model_as_described(architecture: Mapping[str, Any]) -> nn.Module:
    timm = _import_extra("timm")
    name, stated, arguments = (architecture[key] for key in ("name", "configuration", "arguments"))
    if not timm.is_model(name) or re.search("pretrained|checkpoint|cache_dir", repr(arguments)):
        raise ValueError(f"timm has no model {name!r} with the arguments {arguments}")
    configuration = {key: stated[key] for key in _TIMM_CONFIGURATION if key in stated}
    # Not `create_model`, which takes names and arguments that open files.
    model = timm.models.model_entrypoint(name)(pretrained=False, pretrained_cfg=configuration, **arguments)
    model.lasc_architecture = architecture
    return model


def _torchvision_model(name: str, **options: Any) -> nn.Module:
    models = _import_extra("torchvision.models")
    if name not in models.list_models(models):
        raise _misspelt("torchvision has no classification model", name, models.list_models(models))
    return models.get_model(name, **options)


def _misspelt(complaint: str, name: str, names: Sequence[str]) -> ValueError:
    nearest = difflib.get_close_matches(name, dict.fromkeys(names), cutoff=0)
    return ValueError(f"{complaint} {name!r}; the nearest names are {', '.join(nearest)}")


def _import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"models by name need the extra 'timm': pip install '.[timm]' ({error})") from error


def _no_model_name(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is no model name; try 'resnet18.a1_in1k', 'torchvision/resnet18', "
        "'facebook/dinov2-small', 'hf-hub:timm/resnet18.a1_in1k', or a Hugging Face model's folder"
    )
