"""Vision models of the transformers library, built from its own code and from numbers alone."""

import dataclasses
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

# The class of each kind of model that is taken. Other kinds can name further models to fetch, or, as
# ViT-MAE does, shuffle their tokens.
_MODEL_CLASSES = {
    "beit": "BeitModel",
    "clip_vision_model": "CLIPVisionModel",
    "convnext": "ConvNextModel",
    "convnextv2": "ConvNextV2Model",
    "deit": "DeiTModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "dinov3_vit": "DINOv3ViTModel",
    "regnet": "RegNetModel",
    "resnet": "ResNetModel",
    "siglip_vision_model": "SiglipVisionModel",
    "vit": "ViTModel",
}
_MODELS_WITH_A_TEXT_TOWER = ("clip", "siglip")


def download(name: str, pretrained: bool) -> nn.Module:
    """Fetch a model from the Hub, or read it from a folder. No code and no pickle of its own is run."""
    transformers = _transformers()
    try:
        with _quiet(transformers):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type in _MODELS_WITH_A_TEXT_TOWER:
                config = config.vision_config
            model_class = _model_class(config.model_type)
            config = _plain_config(model_class, config.to_dict())
            if not pretrained:
                return model_class(config)
            model, report = model_class.from_pretrained(
                name, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
    except OSError as error:
        raise _unavailable(name, error) from error
    missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
    if missing:
        raise ValueError(f"the weights of {name!r} lack {missing[0]}, which would be left random")
    return model


def pixel_statistics(name: str) -> dict[str, Any]:
    """The `"mean"` and `"std"` that a model's image processor states, where it states them."""
    transformers = _transformers()
    try:
        with _quiet(transformers):
            processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    except OSError as error:
        raise ValueError(f"{name!r} does not say how to scale its pixels; give mean= and std=") from error
    if not processor.get("do_normalize", True):
        return {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
    return {key: processor[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in processor}


def architecture(model: Any) -> dict[str, Any]:
    """What `rebuild` needs in order to build this model again."""
    return _own_settings(type(model), model.config.to_dict()) | {"model_type": model.config.model_type}


def checkpoint(model: Any) -> dict[str, Tensor]:
    """The weights under the published checkpoints' names, which stay when transformers renames a module."""
    return _as_published(_skeleton(architecture(model)), model.state_dict())


def rebuild(architecture: Mapping[str, Any], weights: Mapping[str, Tensor]) -> nn.Module:
    """A model with these weights. It opens no file and no connection, whatever `architecture` holds."""
    skeleton = _skeleton(architecture)
    if _n_values(skeleton.state_dict()) != _n_values(weights):
        raise ValueError("its weights are not those of its architecture")
    copies = {key: tensor.to("cpu", copy=True) for key, tensor in weights.items()}
    with _quiet(_transformers()):
        model, report = type(skeleton).from_pretrained(
            None, config=skeleton.config, state_dict=copies, dtype=torch.float32, output_loading_info=True
        )
    if report["unexpected_keys"] or report["missing_keys"]:
        raise ValueError(
            f"transformers {_transformers().__version__} has other names for its network's weights; "
            "upgrade transformers"
        )
    return model


def layer_today(model: Any, layer: str) -> str:
    """The present name of a layer that was saved under the name that it has in a checkpoint."""
    if layer in dict(model.named_modules()):
        return layer
    skeleton = _skeleton(architecture(model))
    modules = [
        key.rpartition(".")[0].replace(".", "/")
        for key, tensor in skeleton.state_dict().items()
        if all(name.startswith(f"{layer}.") for name in _as_published(skeleton, {key: tensor}))
    ]
    return posixpath.commonpath(modules).replace("/", ".") if modules else layer


def _skeleton(architecture: Mapping[str, Any]) -> Any:
    model_class = _model_class(architecture["model_type"])
    with torch.device("meta"):
        return model_class(_plain_config(model_class, architecture))


def _as_published(skeleton: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    from transformers.core_model_loading import revert_weight_conversion

    return revert_weight_conversion(skeleton, weights)


def _n_values(weights: Mapping[str, Tensor]) -> int:
    return sum(tensor.numel() for tensor in weights.values())


def _model_class(model_type: str) -> Any:
    if model_type not in _MODEL_CLASSES:
        raise ValueError(
            f"Hugging Face models of the kind {model_type!r} are not taken by name, only "
            f"{', '.join(_MODEL_CLASSES)}; build the network yourself and pass the module"
        )
    return getattr(_transformers(), _MODEL_CLASSES[model_type])


def _own_settings(model_class: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this kind of model declares. The ones that all kinds share can point at code or files."""
    shared = {field.name for field in dataclasses.fields(_transformers().PreTrainedConfig)}
    own = {field.name for field in dataclasses.fields(model_class.config_class)} - shared
    return {name: value for name, value in settings.items() if name in own and not name.startswith("_")}


def _plain_config(model_class: Any, settings: Mapping[str, Any]) -> Any:
    own = _own_settings(model_class, settings)
    as_in_json = {name: list(value) if isinstance(value, tuple) else value for name, value in own.items()}
    return model_class.config_class(**as_in_json)


def _unavailable(name: str, error: OSError) -> OSError:
    cause = str(error).partition("\n")[0]
    return OSError(
        f"cannot get the model {name!r}; check its name and the connection, or give a folder that holds "
        f"its config.json and model.safetensors ({cause})"
    )


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            f"Hugging Face models need the extra 'transformers': pip install '.[transformers]' ({error})"
        ) from error
    return transformers


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Hold back the progress bars, and the report that a classification head was left out."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
