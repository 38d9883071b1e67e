"""Reading a config, strictly."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

_PACKAGE = Path(__file__).parents[1]
MAX_CONFIG_BYTES = 2**20


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            for key in data.keys() - cls.model_fields.keys():
                close = difflib.get_close_matches(key, cls.model_fields, 1)
                hint = (
                    f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(cls.model_fields)}"
                )
                raise ValueError(f"unknown key {key!r}; {hint}")
        return data

    def changed(self, **changes: Any) -> Self:
        return type(self).model_validate(self.model_dump() | changes)


S = TypeVar("S", bound=Section)


def _locate(path: Path) -> Path:
    """`path`, or the shipped config of that name."""
    shipped = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    if path.is_file():
        return path
    if str(path.parent) in (".", "configs") and (file := shipped / f"{path.stem}.toml").is_file():
        return file
    names = ", ".join(sorted(file.stem for file in shipped.glob("*.toml")))
    raise FileNotFoundError(f"there is no config {path}; the shipped ones are {names}")


def read_config(path: Path, kind: type[S], overrides: Sequence[str] = ()) -> S:
    """`overrides` are lines of TOML, such as `features.stride = 8`, that win over the file's."""
    file = _locate(path)
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"a config may have {MAX_CONFIG_BYTES:,} bytes at most")
        data = tomllib.loads(file.read_text("utf-8-sig"))
        for key, value in tomllib.loads("\n".join(overrides)).items():
            if key == "method" and isinstance(value, dict):
                value = [method | value for method in data.get(key, [])]
            data[key] = data.get(key, {}) | value if isinstance(value, dict) else value
        return kind.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'top level'}: "
            f"{problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise ValueError(f"{path}: " + "; ".join(problems)) from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from error
