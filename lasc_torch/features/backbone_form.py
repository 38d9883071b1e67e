"""How a `Backbone` is stored: a named network is built again, and any other is handed over by the reader."""

import copy
from typing import Any

import torch

from lasc_torch.features import layers, networks
from lasc_torch.storage.forms import Loading, ModuleForm, Stored

_NETWORK = "model."


class BackboneForm(ModuleForm):
    """The settings hold the network's name and `architecture`, and the state its weights."""

    def take_apart(self, model: Any) -> Stored:
        settings, state = super().take_apart(model)
        if layers.takes_tokens_as_they_come(model.model):
            settings["tokens_as_they_come"] = True
        if model.name is not None:
            settings["model"], settings["architecture"], weights = networks.take_apart(
                model.name, model.model
            )
            state = _beside_the_network(state) | {_NETWORK + key: tensor for key, tensor in weights.items()}
        return Stored(settings, state)

    def build(self, kind: type[Any], stored: Stored, loading: Loading) -> Any:
        settings = dict(stored.settings)
        name = settings.pop("model")
        architecture = settings.pop("architecture", {})
        rest = _beside_the_network(stored.state)
        weights = {
            key.removeprefix(_NETWORK): value for key, value in stored.state.items() if key not in rest
        }
        if name is not None:
            with torch.random.fork_rng(devices=[]):
                network = networks.rebuild(name, architecture, weights)
        elif loading.backbone is not None:
            network = copy.deepcopy(loading.backbone)
            network.load_state_dict(weights)
        else:
            raise ValueError("its backbone has no name; build that network and pass it as backbone=")
        if settings.pop("tokens_as_they_come", False):
            layers.take_tokens_as_they_come(network)
        layer = settings["layer"]
        if isinstance(layer, str):
            settings["layer"] = networks.layer_today(name, network, layer)
        else:
            settings["layer"] = [networks.layer_today(name, network, each) for each in layer]
        backbone = kind(network, **settings)
        backbone.name = name
        # The stages after it were fitted at these sizes, whole patches or not.
        backbone.sizes = tuple(settings["sizes"])
        backbone.load_state_dict(rest, strict=False)
        return backbone.to(loading.device)


def _beside_the_network(state: dict[str, Any]) -> dict[str, Any]:
    """What a subclass keeps of its own."""
    return {key: value for key, value in state.items() if not key.startswith(_NETWORK)}
