"""An encoder's settings and its dictionary, and how the two are kept in step."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from itertools import chain
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from lasc_torch._support.settings import require_settings
from lasc_torch.encoders import state_dicts
from lasc_torch.storage.forms import ModuleForm, Stored

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_TENSOR_HOLDERS = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
# These shape the code, so to assign one that the constructor does not take would make a file lie.
_SHAPING_THE_CODE = ("pyramid", "power", "block_norm", "pooling", "trainable")
_NOT_IN_THE_CODE = ("trainable", "backend", "precision", "shrinkage", "refine", "n_iter", "sharpness")


def constructor_parameters(kind: type[Any]) -> dict[str, inspect.Parameter]:
    """The arguments of an encoder's constructor, with those that `*args` and `**kwargs` pass to its base."""
    owner = next(base for base in kind.__mro__ if "__init__" in vars(base))
    _, *own = inspect.signature(vars(owner)["__init__"]).parameters.values()
    named = {each.name: each for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    if len(named) == len(own) or owner is EncoderState:
        return named
    inherited = list(constructor_parameters(kind.__mro__[kind.__mro__.index(owner) + 1]).values())
    if any(each.kind is each.VAR_POSITIONAL for each in own):
        return {each.name: each for each in inherited} | named
    # The first two, the dimension and the size, are the subclass's own business.
    return named | {each.name: each for each in inherited[2:] if each.name not in named}


def _marking_construction(constructor: Callable[..., None]) -> Callable[..., None]:
    """Let assignments in a constructor be plain ones."""

    @wraps(constructor)
    def construct(self: "EncoderState", *args: Any, **kwargs: Any) -> None:
        is_outermost = not self._is_under_construction
        vars(self)["_is_under_construction"] = True
        constructor(self, *args, **kwargs)
        if is_outermost:
            del vars(self)["_is_under_construction"]

    return construct


class _EncoderForm(ModuleForm):
    def take_apart(self, model: Any) -> Stored:
        return Stored(model.settings(), model._tensors() if model.is_fitted else {})


class EncoderState(nn.Module):
    """The part of `Encoder` that knows its settings, and whether it is fitted.

    The settings are the constructor's arguments. Assigning to one checks the value, and brings all that
    follows from it up to date. One that affects fitting takes effect at the next `fit`.
    """

    after_fitting: ClassVar[tuple[str, ...]] = ()
    """The settings that the dictionary does not depend on. A subclass lists only its own."""
    after_pooling: ClassVar[tuple[str, ...]] = ()
    """The settings that only `normalize` reads. A subclass lists only its own."""

    dictionary: nn.Module
    fitted: Tensor
    size: int
    _form = _EncoderForm()
    _is_under_construction = False
    _as_given: Mapping[str, Any] = {}
    """The settings whose attributes hold what is in use, which fitting may have found."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fitted", state_dicts.unset_flag())
        # Mirrors `fitted`, so that a forward pass need not read it back from a GPU.
        self._known_fitted = False
        self.register_load_state_dict_post_hook(_refresh_fitted)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            cls.__init__ = _marking_construction(cls.__init__)  # type: ignore[method-assign]

    # The dictionary.

    @property
    def device(self) -> torch.device:
        """Where the dictionary lies."""
        return self.fitted.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the arithmetic: float64 after `double()`, and otherwise float32."""
        return torch.float64 if self.fitted.dtype == torch.float64 else torch.float32

    @property
    def is_fitted(self) -> bool:
        """Whether there is a dictionary, from `fit` or from `load_state_dict`."""
        if not self._known_fitted and not self.fitted.is_meta:
            self._known_fitted = bool(self.fitted) and not self._holds_blanks()
        return self._known_fitted

    def check_fitted(self) -> None:
        """Make sure that there is a dictionary.

        Raises:
            RuntimeError: If there is none.
        """
        if self.is_fitted:
            return
        if not self.fitted.is_meta and self.fitted:
            raise RuntimeError(
                f"the dictionary of this {type(self).__name__} holds NaN: either training diverged, or it is "
                "an average of weights that began before fit; fit first, and then start the average"
            )
        raise RuntimeError(f"this {type(self).__name__} is not fitted: call fit or load_state_dict first")

    def _holds_blanks(self) -> bool:
        first = next(chain(self.dictionary.parameters(), self.dictionary.buffers()), None)
        return first is not None and not first.is_meta and bool(first.isnan().any())

    def _mark_fitted(self) -> Self:
        self.fitted.fill_(1)
        self._known_fitted = True
        return self

    # The state dictionary.

    def get_extra_state(self) -> Tensor:
        """What a state dictionary holds of the settings.

        Returns:
            A record of those that bear on the code.
        """
        return state_dicts.as_record(self._recorded_settings(), self.fitted)

    def set_extra_state(self, state: Tensor) -> None:
        """Refuse the state of an encoder that gave other codes.

        Args:
            state: What its `get_extra_state` returned.
        """
        state_dicts.check_record(state, self._recorded_settings(), f"this {type(self).__name__}")

    def _recorded_settings(self) -> dict[str, Any]:
        method = next(base for base in type(self).__mro__ if base.__module__.startswith("lasc_torch."))
        settings = {name: vars(self)[name] for name in constructor_parameters(method) if name in vars(self)}
        # A subclass that is only ever a layer need not keep its arguments.
        with suppress(TypeError):
            settings |= self.settings()
        bearing = {name: value for name, value in settings.items() if name not in _NOT_IN_THE_CODE}
        return state_dicts.plain_settings({"method": method.__name__} | bearing)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Before anything is copied. A dictionary from elsewhere has no record, and a bool for `fitted`.
        self.set_extra_state(state_dict.setdefault(prefix + state_dicts.RECORD_KEY, self.get_extra_state()))
        flag = state_dict.get(f"{prefix}fitted")
        if isinstance(flag, Tensor) and not flag.is_floating_point():
            its_own = (each for key, each in state_dict.items() if key.startswith(f"{prefix}dictionary."))
            state_dict[f"{prefix}fitted"] = flag.to(next(its_own, self.fitted).dtype)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _tensors(self) -> dict[str, Tensor]:
        """The state dictionary without the record of the settings."""
        return {key: each for key, each in self.state_dict().items() if key != state_dicts.RECORD_KEY}

    # The settings.

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments.

        Returns:
            The values by name: `type(encoder)(**encoder.settings())` is a blank copy.
        """
        settings = {}
        for place, name in enumerate(constructor_parameters(type(self))):
            if name in self._as_given:
                settings[name] = self._as_given[name]
            elif hasattr(self, name):
                settings[name] = getattr(self, name)
            elif place == 1:
                # Each method has its own word for the size, such as n_clusters.
                settings[name] = self.size
            else:
                raise TypeError(f"{type(self).__name__} must keep its argument {name} as self.{name}")
        return settings

    def pooling_settings(self) -> dict[str, Any]:
        """The settings that `pool` depends on.

        Returns:
            The values by name. Encoders of one class that agree on them, and on the dictionary, can share
            their sums.
        """
        return self._settings_without(self._declared("after_pooling"))

    def fitting_settings(self, others: Iterable["EncoderState"] = ()) -> dict[str, Any]:
        """The settings that the dictionary depends on.

        Args:
            others: More encoders that need a dictionary. Where a larger one would serve some of them as
                well as this one, its settings are given.

        Returns:
            The arguments of an encoder whose dictionary this one can take, by `with_dictionary`.

        Example:
            >>> import lasc_torch as lt
            >>> lt.VLAD(8, 4, power=0.5).fitting_settings()
            {'in_features': 8, 'n_clusters': 4, 'assignment': 'hard', 'sharpness': 8.0}
        """
        return self._settings_without(self._declared("after_fitting") | self._declared("after_pooling"))

    def _declared(self, stage: str) -> set[str]:
        return {name for base in type(self).__mro__ for name in vars(base).get(stage, ())}

    def _settings_without(self, names: set[str]) -> dict[str, Any]:
        return {name: value for name, value in self.settings().items() if name not in names}

    def _given_state(self) -> set[str]:
        """The keys of the state that the settings fix, where otherwise fitting would."""
        return set()

    def extra_repr(self) -> str:
        parameters = constructor_parameters(type(self))
        shown = {name: repr(value) for name, value in self.settings().items()}
        defaults = {name: repr(parameter.default) for name, parameter in parameters.items()}
        return ", ".join(f"{name}={value}" for name, value in shown.items() if value != defaults.get(name))

    # Changed copies.

    def with_settings(self, **changes: Any) -> Self:
        """Make a copy with other settings.

        Args:
            **changes: The new values, by the constructor's names.

        Returns:
            The copy. It has this dictionary if the changes do not affect fitting, and is blank otherwise.

        Example:
            >>> import lasc_torch as lt
            >>> vlad = lt.VLAD(8, 4).fit(torch.randn(100, 8))
            >>> vlad.with_settings(power=0.5).is_fitted, vlad.with_settings(n_clusters=6).is_fitted
            (True, False)
        """
        copy = self._blank_copy(changes)
        if self.is_fitted and copy._can_take_dictionary(self, ()):
            copy._take_dictionary(self)
        return copy

    def with_dictionary(self, source: Self) -> Self:
        """Make a copy that has another encoder's dictionary.

        Args:
            source: A fitted encoder of this class, with these `fitting_settings`.

        Returns:
            The copy, on the device and in the dtype of `source`.
        """
        source.check_fitted()
        if type(source) is not type(self) or not self._can_take_dictionary(source, [source]):
            raise ValueError(
                f"this {type(self).__name__} needs the dictionary of one with {self.fitting_settings()}; "
                f"got a {type(source).__name__} with {source.settings()}"
            )
        copy = self._blank_copy({}).to(source.device, source.dtype)
        copy._take_dictionary(source)
        return copy

    def _blank_copy(self, changes: dict[str, Any]) -> Self:
        require_settings(self, changes)
        return type(self)(**self.settings() | changes).to(self.device, self.dtype).train(self.training)

    def _can_take_dictionary(self, source: Self, others: Iterable[Self]) -> bool:
        is_fitted_alike = self.fitting_settings(others) == source.fitting_settings()
        return is_fitted_alike and source._given_state() <= self._given_state()

    def _take_dictionary(self, source: Self) -> None:
        """Copy the fitted state, or the start of each tensor that is larger than this encoder's."""
        state = self._tensors()
        theirs = source._tensors()
        for key in state.keys() - self._given_state():
            state[key] = theirs[key][tuple(map(slice, state[key].shape))]
        self.load_state_dict(state)

    # Assigning to a setting.

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_under_construction:
            super().__setattr__(name, value)
            return
        names = list(constructor_parameters(type(self)))
        if name in names:
            self._change_setting(name, value)
        elif name == "size" or name in _SHAPING_THE_CODE:
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}; it has {', '.join(names)}")
        else:
            super().__setattr__(name, value)
            if name == "fitted":
                # As `from_pretrained` loads it.
                self._known_fitted = not value.is_meta and bool(value)

    def _change_setting(self, name: str, value: Any) -> None:
        changed = self._blank_copy({name: value})
        has_same_shapes = _shapes(changed) == _shapes(self)
        if self.is_fitted:
            if not has_same_shapes or not self._given_state() <= changed._given_state():
                raise ValueError(
                    f"{name}={value!r} needs another dictionary; "
                    f"fit encoder.with_settings({name}={value!r}) instead"
                )
            changed._take_dictionary(self)
        if has_same_shapes and _parameter_names(changed) == _parameter_names(self):
            # The tensors stay the same objects, as an optimiser may hold them.
            for key in changed._given_state():
                self.state_dict()[key].copy_(changed.state_dict()[key])
            replaced = vars(changed).keys() - _OF_EVERY_MODULE
        else:
            replaced = (vars(changed).keys() - _OF_EVERY_MODULE).union(_TENSOR_HOLDERS)
        vars(self).update({attribute: vars(changed)[attribute] for attribute in replaced})


def _refresh_fitted(encoder: EncoderState, _: Any) -> None:
    encoder._known_fitted = False
    encoder._known_fitted = encoder.is_fitted


def _shapes(encoder: EncoderState) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in encoder._tensors().items()}


def _parameter_names(module: nn.Module) -> set[str]:
    return {name for name, _ in module.named_parameters()}
