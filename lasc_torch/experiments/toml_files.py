"""Reading a config, strictly."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

_PACKAGE = Path(__file__).parents[1]
MAX_CONFIG_BYTES = 2**20


class Section(BaseModel):
    """A table of a config. An unknown key or a value of another type is an error."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict) or cls.model_config["extra"] != "forbid":
            return data
        for key in data:
            if key not in cls.model_fields:
                similar = difflib.get_close_matches(key, cls.model_fields, 1)
                hint = (
                    f"did you mean {similar[0]!r}?"
                    if similar
                    else f"the keys are {', '.join(cls.model_fields)}"
                )
                raise ValueError(f"unknown key {key!r}; {hint}")
        return data

    def changed(self, **changes: Any) -> Self:
        """A copy with other values, checked as a new one is."""
        return type(self).model_validate(self.model_dump(exclude_unset=True) | changes)


S = TypeVar("S", bound=Section)


def read_config(path: Path, kind: type[S], overrides: Sequence[str] = ()) -> S:
    """Read and check a config.

    Args:
        path: A TOML file, or the name of a shipped config.
        kind: The section that the whole file is.
        overrides: Lines of TOML, such as `features.stride = 8`, that win over the file's.

    Returns:
        The config.
    """
    file = _locate(path)
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"a config may have {MAX_CONFIG_BYTES:,} bytes at most")
        data = tomllib.loads(file.read_text("utf-8-sig"))
        return kind.model_validate(_overridden(data, tomllib.loads("\n".join(overrides))))
    except ValidationError as error:
        raise ValueError(f"{path}: " + "; ".join(map(_described, error.errors()))) from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _locate(path: Path) -> Path:
    """`path`, or the shipped config of that name."""
    if path.is_file():
        return path
    # A wheel has them inside the package, and a checkout beside it.
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    shipped = folder / f"{path.stem}.toml"
    if str(path.parent) in (".", "configs") and shipped.is_file():
        return shipped
    names = ", ".join(sorted(file.stem for file in folder.glob("*.toml")))
    raise FileNotFoundError(f"there is no config {path}; the shipped ones are {names}")


def _overridden(data: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A table of `overrides` changes only the keys that it names, and `method` does so in every method."""
    merged = dict(data)
    for key, value in overrides.items():
        if not isinstance(value, dict):
            merged[key] = value
        elif key == "method":
            merged[key] = [method | value for method in data.get(key, [])]
        else:
            merged[key] = data.get(key, {}) | value
    return merged


def _described(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"])) or "top level"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}"
