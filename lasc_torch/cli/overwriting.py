"""Refusing, before the work, an output that cannot be written or that would harm the user's files."""

import csv
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from lasc_torch._support.files import lies_in, require_outside, require_writable

_CHARACTERS_EXAMINED = 2**20


def check_outputs(*, inputs: Iterable[Path | None], **outputs: Path | None) -> None:
    """An output may replace an earlier file of its own kind, but no input and nothing of another kind.

    Nor may it lie where it would be taken for an input next time.

    Args:
        inputs: Every file that the command reads, and the folders that it searched.
        **outputs: Each file that it will write, as `model`, `codes`, `paths`, `csv`, `report` or `onnx`.
            None, for a flag that was not given, is passed over.
    """
    read = [path for path in inputs if path]
    taken = set()
    for kind, output in outputs.items():
        if output is None:
            continue
        require_writable(output)
        if output.exists():
            _require_replaceable(output, kind, read)
        if kind not in ("csv", "paths"):
            require_outside(output, _searched_for_its_like(output, read))
        if output.resolve() in taken:
            raise ValueError(f"{output} is named for two outputs; give each a file of its own")
        taken.add(output.resolve())


def check_report_folder(out: Path) -> None:
    """Refuse an `--out` in which a report or results that are not a study's would be replaced."""
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"cannot write a report in {out}: it is a file; give --out a folder")
    for file in (out / "results.json", out / "report.md"):
        if file.exists() and not _reads_as(_is_a_study, out / "results.json"):
            raise FileExistsError(
                f"cannot write {file}: it is no report of `lasc`; give --out another folder"
            )


def _require_replaceable(output: Path, kind: str, inputs: list[Path]) -> None:
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise FileExistsError(f"cannot write {output}: it is one of the inputs; choose another name")
    noun, is_of_its_kind = _KINDS[kind]
    if output.stat().st_size and not _reads_as(is_of_its_kind, output):
        raise FileExistsError(
            f"cannot write {output}: it holds something other than the {noun} that would replace it; "
            "choose another name, or delete it first"
        )


def _searched_for_its_like(output: Path, inputs: list[Path]) -> list[Path]:
    """The folders around `output` in which inputs with its extension were found."""
    folders = [path for path in inputs if path.is_dir() and lies_in(output, path)]
    alike = [path for path in inputs if path.suffix.lower() == output.suffix.lower() and path.is_file()]
    return [folder for folder in folders if any(lies_in(path, folder) for path in alike)]


def _reads_as(is_of_its_kind: Callable[[Path], object], file: Path) -> bool:
    """A reader that meets a file of another kind may raise an error of any type."""
    try:
        return bool(is_of_its_kind(file))
    except ImportError:
        raise
    except Exception:
        return False


def _is_a_model(file: Path) -> bool:
    from lasc_torch.storage.files import read_header

    return bool(read_header(file))


def _is_an_array(file: Path) -> bool:
    import numpy as np

    with file.open("rb") as stream:
        return bool(np.lib.format.read_magic(stream))


def _is_onnx(file: Path) -> bool:
    import onnx

    return bool(onnx.load(file, "protobuf", load_external_data=False).graph.node)


def _is_a_study(file: Path) -> bool:
    return "torch" in json.loads(file.read_bytes())["versions"]


def _is_text(file: Path) -> bool:
    return "\0" not in _beginning(file)


def _is_a_table(file: Path) -> bool:
    first, *others = next(csv.reader(_beginning(file).splitlines()))
    return bool(others) and not first.startswith(("<", "{", "#")) and _is_text(file)


def _is_a_page(file: Path) -> bool:
    return _beginning(file).lstrip().lower().startswith("<!doctype html")


def _beginning(file: Path) -> str:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(_CHARACTERS_EXAMINED)


# An output may have any name, so only its content can tell.
_KINDS = {
    "model": ("model", _is_a_model),
    "codes": ("codes", _is_an_array),
    "paths": ("text", _is_text),
    "csv": ("table", _is_a_table),
    "report": ("page", _is_a_page),
    "onnx": ("ONNX file", _is_onnx),
}
