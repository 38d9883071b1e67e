"""What keeps an encoder's state right in the hands of loaders, casts and averages that do not know it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

RECORD_KEY = "_extra_state"


class _MetaFlag(Tensor):
    """`fitted` on the meta device. `to_empty` and `from_pretrained` would give it whatever memory held."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        func = torch.zeros_like if func is torch.empty_like else func
        result = super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            has_memory = isinstance(result, cls) and not result.is_meta
            return result.as_subclass(Tensor) if has_memory else result

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()


def unset_flag() -> Tensor:
    """A new encoder's `fitted`. It is a float, as an average of weights cannot take a bool."""
    flag = torch.zeros(())
    return flag.as_subclass(_MetaFlag) if flag.is_meta else flag


def plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that JSON can hold, as it gives them back."""
    plain = json.loads(json.dumps(dict(settings), default=lambda _: None, skipkeys=True))
    return {name: value for name, value in plain.items() if value is not None or settings[name] is None}


def as_record(settings: Mapping[str, Any], like: Tensor) -> Tensor:
    """JSON, a character to a float: every format takes that, and it outlasts a cast or a mean of its like."""
    return torch.tensor(list(json.dumps(settings).encode()), dtype=like.dtype, device="cpu").to(like.device)


def check_record(record: Tensor, settings: Mapping[str, Any], owner: str) -> None:
    """Refuse a state dictionary whose record disagrees with these plain settings."""
    if record.is_meta:
        return
    remedy = f"to take its tensors all the same, delete its key that ends in {RECORD_KEY}"
    try:
        saved = json.loads(bytes(record.round().long().tolist()))
    except ValueError as error:
        raise RuntimeError(
            f"the settings of {owner} in the state dictionary are garbled; {remedy}"
        ) from error
    names = [name for name in settings if saved.get(name, settings[name]) != settings[name]]
    if names:
        theirs, ours = (", ".join(f"{name}={each[name]!r}" for name in names) for each in (saved, settings))
        raise RuntimeError(
            f"the state dictionary was saved with {theirs}, and {owner} has {ours}, which gives other codes. "
            f"Build it with the saved settings or, {remedy}"
        )
