"""What a saved file holds, for `lasc info MODEL`."""

from pathlib import Path
from typing import Any

from lasc_torch.storage.files import load, read_header


def describe(path: Path) -> dict[str, Any]:
    """A saved object's class, settings and stages, what it has learnt, and who wrote it.

    Most of this comes from the file's header, so that a model is described even where it cannot be
    loaded, as when it needs a plugin or an extra. `cannot_load` then says why.

    Args:
        path: Anything that `save` wrote.

    Returns:
        Plain values by name. A stage is a dictionary of its `class` and its settings.
    """
    header = read_header(path)
    try:
        stored = _with_streams_apart(_stored_facts(header["model"]))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"cannot describe {path}: it is damaged ({type(error).__name__}: {error})"
        ) from error
    try:
        loaded = _loaded_facts(load(path, "cpu"))
    except (ValueError, ImportError) as error:
        loaded = {"cannot_load": str(error).removeprefix(f"cannot load {path}: ")}
    files = path.rglob("*") if path.is_dir() else [path]
    about_the_file = {
        "megabytes": sum(file.stat().st_size for file in files if file.is_file()) / 1e6,
        "written_by": f"lasc_torch {header.get('written_by', 'of an unknown version')}",
        "format_version": header["format_version"],
    }
    return stored | loaded | about_the_file


def _stored_facts(node: dict[str, Any]) -> dict[str, Any]:
    """An object's settings. What it has learnt, such as `encoder_`, takes the place of `encoder`."""
    learnt = {name.removesuffix("_"): value for name, value in node["state"].items() if name.endswith("_")}
    shown = {name: value for name, value in learnt.items() if _is_an_object(value) or _is_a_scalar(value)}
    settings = {name: value for name, value in node["settings"].items() if name not in shown}
    return {"class": node["class"]} | {name: _plain(value) for name, value in (shown | settings).items()}


def _with_streams_apart(facts: dict[str, Any]) -> dict[str, Any]:
    """Each of several extractors and encoders gets an entry of its own, such as `encoder_color`."""
    apart: dict[str, Any] = {}
    for name, value in facts.items():
        match value:
            case {"class": "FeatureStreams", **extractors}:
                apart |= {f"{name}_{key}": extractor for key, extractor in extractors.items()}
            case {"class": "StreamEncoder", "streams": streams}:
                apart |= {f"{name}_{key}": stream["encoder"] for key, stream in streams.items()}
            case _:
                apart[name] = value
    return apart


def _loaded_facts(model: Any) -> dict[str, Any]:
    """What the header does not say."""
    facts: dict[str, Any] = {}
    encoder = getattr(model, "encoder_", model)
    if hasattr(encoder, "is_fitted"):
        facts["code_size"] = encoder.out_features
    if hasattr(encoder, "shares"):
        facts["shares"] = encoder.shares
    if hasattr(model, "classes_"):
        facts["classes"] = model.classes_.tolist()
    svm = getattr(model, "classifier_", model)
    if hasattr(svm, "is_calibrated"):
        facts["C"] = svm.C_
        facts["probabilities"] = svm.is_calibrated
    if getattr(model, "value_range_", None):
        facts["value_range"] = list(model.value_range_)
    if hasattr(model, "names_"):
        facts["images"] = len(model.names_)
    return facts


def _is_an_object(node: Any) -> bool:
    return isinstance(node, dict) and "class" in node


def _is_a_scalar(node: Any) -> bool:
    return isinstance(node, int | float | str)


def _plain(node: Any) -> Any:
    """A header's node, without the marks that say how to build it."""
    match node:
        case {"class": name, "settings": settings}:
            return {"class": name} | {key: _plain(value) for key, value in settings.items()}
        case [*items] | {"list": items} | {"names": items} | {"objects": items}:
            return [_plain(item) for item in items]
        case {"pairs": pairs}:
            return {str(key): _plain(value) for key, value in pairs}
        case dict() if len(node) == 1 and not node.keys() & {"array", "tensor"}:
            return _plain(*node.values())
        case dict():
            return "an array"
        case _:
            return node
