"""`encoder__n_subspaces` and `features__stride`: scikit-learn's nested parameters, for torch modules."""

from collections import defaultdict
from typing import Any, Self

from sklearn.base import BaseEstimator

from lasc_torch._support.settings import changed_copy


class NestedParams(BaseEstimator):
    """An estimator whose encoder and feature extractor a grid search can reach into.

    Setting a nested parameter puts a changed copy of the module in its place. The original stays as it was.
    """

    def _default_part(self, name: str) -> Any:
        """What None stands for as the parameter `name`, so that its settings can be changed."""
        raise ValueError(f"{name} is None, so it has no settings to change; give one first")

    def _part(self, name: str) -> Any:
        """The parameter `name` or, where that is None, what `_default_part` gives."""
        given = getattr(self, name)
        return self._default_part(name) if given is None else given

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments.

        Args:
            deep: Add the settings of the parts, under names such as `encoder__power`.

        Returns:
            The values by name.
        """
        params = dict(super().get_params(deep))
        if deep:
            for name, part in super().get_params(deep=False).items():
                if _has_settings(part):
                    params |= {f"{name}__{key}": value for key, value in part.settings().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change arguments of the constructor, or settings of the parts.

        Args:
            **params: The new values, under names such as `max_samples` or `encoder__power`.

        Returns:
            This estimator.
        """
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        changes_by_part: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in params.items():
            part_name, _, key = name.partition("__")
            if key:
                changes_by_part[part_name][key] = value
        # The features come first, as the default encoder depends on them.
        for part_name in sorted(changes_by_part, key=lambda name: name != "features"):
            self._change_part(part_name, changes_by_part[part_name])
        return self

    def _change_part(self, name: str, changes: dict[str, Any]) -> None:
        parts = super().get_params(deep=False)
        if name not in parts:
            raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {', '.join(parts)}")
        part = self._default_part(name) if parts[name] is None else parts[name]
        if _has_settings(part):
            setattr(self, name, changed_copy(part, changes))
        elif hasattr(part, "set_params"):
            setattr(self, name, part.set_params(**changes))
        else:
            raise ValueError(f"{name} holds several streams, whose settings cannot be reached; set it whole")


def _has_settings(part: Any) -> bool:
    return callable(getattr(part, "settings", None))
