"""Feature tables and their labels."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from numpy.typing import NDArray

from lasc_torch.data.code_files import PATHS_SUFFIX

_ARCHIVES = (".npz", ".mat")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|nan|-?inf", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_LINES_SAMPLED = 30


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}; check the path")
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: it is not UTF-8 text; save it as CSV UTF-8") from error
    except (
        ValueError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise ValueError(f"{file}: {str(error).strip()}") from error


def _from_archive(file: Path, key: str, ndim: int) -> NDArray[Any]:
    """The array called `key`, or else the only one with `ndim` axes longer than 1."""
    suffix = file.suffix.lower()
    if suffix == ".npy":
        return np.asarray(np.load(file))
    arrays = scipy.io.loadmat(file) if suffix == ".mat" else dict(np.load(file))
    names = [name for name in arrays if not name.startswith("__")]
    fitting = [key] if key in names else [name for name in names if arrays[name].squeeze().ndim == ndim]
    if len(fitting) != 1:
        raise ValueError(f"it holds the arrays {', '.join(names)}; name the {key} '{key}'")
    return np.asarray(arrays[fitting[0]])


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip().strip("\"'") for cell in line.split(separator)]


def _is_data(cells: list[str]) -> bool:
    """Titles and headers are mostly words, or count the columns as pandas does."""
    filled = [cell for cell in cells if cell]
    counting = len(filled) > 1 and filled == [str(i) for i in range(len(filled))]
    return not counting and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) > len(filled)


def _text_table(file: Path) -> NDArray[Any]:
    with file.open(encoding="utf-8-sig") as text:
        head = [line.rstrip("\n") for line in islice(text, _LINES_SAMPLED)]
    for separator in (";", "\t", ",", None):
        rows = {i: cells for i, line in enumerate(head) if _is_data(cells := _cells(line, separator))}
        if any(len(cells) > 1 for cells in rows.values()):
            break
    else:
        raise ValueError("no row holds two or more numbers split by commas, semicolons, tabs or spaces")
    commas = [cell for cells in rows.values() for cell in cells if "," in cell]
    if commas and all(map(_GROUPED_DIGITS.fullmatch, commas)):
        raise ValueError(
            f"{commas[0]} may have a decimal comma or a thousands comma; save it with decimal points"
        )
    frame = pd.read_csv(
        file, sep=separator or r"\s+", decimal="," if commas else ".", header=None, skiprows=min(rows),
        encoding="utf-8-sig", skipinitialspace=True, keep_default_na=False, na_values=[""], low_memory=False,
    )  # fmt: skip
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    for column in frame.select_dtypes(exclude="number"):
        cells = frame[column].fillna("0").astype(str).str.strip()
        wrong = ~cells.str.fullmatch(_NUMBER) | cells.str.contains("." if commas else ",", regex=False)
        if wrong.any():
            place = int(wrong.to_numpy().argmax())
            raise ValueError(
                f"row {place + 1}, column {column + 1} holds {cells.iloc[place]!r}, which is not a number "
                "like the rest; keep only features in this file"
            )
        frame[column] = frame[column].str.replace(",", ".").astype(float)
    first = frame.iloc[:, 0].to_numpy()
    if len(first) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all():
        raise ValueError("its first column numbers the rows, and is no feature; delete that column")
    return np.asarray(frame.to_numpy(np.float32))


def _text_labels(file: Path) -> list[str]:
    lines = [line.strip() for line in file.read_text("utf-8-sig").splitlines() if line.strip(" \t,;")]
    if file.name.endswith(PATHS_SUFFIX):
        return [PureWindowsPath(line).parent.name for line in lines]
    if file.suffix.lower() not in (".csv", ".tsv"):
        return lines
    separator = "\t" if file.suffix.lower() == ".tsv" else ";" if all(";" in line for line in lines) else ","
    frame = pd.read_csv(
        file, sep=separator, header=None, dtype=str, keep_default_na=False, encoding="utf-8-sig"
    )
    frame = frame.map(str.strip).replace("", None).dropna(how="all").dropna(how="all", axis=1)
    if frame.shape[1] != 1:
        raise ValueError(f"it has {frame.shape[1]} columns; keep only the one with the labels")
    return list(frame.iloc[:, 0])


def _labels(file: Path) -> NDArray[Any]:
    if file.suffix.lower() not in (".npy", *_ARCHIVES):
        return np.array(_text_labels(file))
    labels = _from_archive(file, "labels", 1).squeeze()
    if labels.ndim != 1:
        raise ValueError(f"the labels have shape {labels.shape}; give one for each row")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"the label of row {np.isfinite(labels).argmin() + 1} is NaN or infinite")
    return np.array([str(np.asarray(label).item()).strip() for label in labels])


def read_labelled_table(features_file: Path, labels_file: Path | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """A float32 matrix and a label, as text, for each of its rows.

    With no `labels_file`, the labels come from the same `.mat` or `.npz` file.
    """
    suffix = features_file.suffix.lower()
    if labels_file is None and suffix not in _ARCHIVES:
        raise ValueError(f"{features_file} holds no labels; name their file with --labels")
    with _naming(labels_file := labels_file or features_file):
        labels = _labels(labels_file)
    with _naming(features_file):
        binary = suffix in (".npy", *_ARCHIVES)
        features = _from_archive(features_file, "features", 2) if binary else _text_table(features_file)
        if features.ndim != 2 or features.dtype.kind not in "biuf":
            raise ValueError(f"it must hold a matrix of numbers, not {features.dtype} {features.shape}")
        # MATLAB's custom, which res101.mat follows, is a column for each sample.
        features = features.T if suffix == ".mat" and features.shape[1] == len(labels) else features
        features = np.ascontiguousarray(features, np.float32)
        if not (finite := np.isfinite(features).all(1)).all():
            raise ValueError(
                f"row {finite.argmin() + 1} is too short, or holds an empty cell, NaN or infinity; "
                "mend or drop it"
            )
    counts = Counter(labels.tolist())
    n_titles = len(labels) - len(features)
    if 0 < n_titles <= 3 and all(counts[label] == 1 for label in labels[:n_titles]):
        labels = labels[n_titles:]
    if len(labels) != len(features):
        raise ValueError(
            f"{labels_file} has {len(labels)} labels, but {features_file} has {len(features)} rows"
        )
    if lonely := [label for label in labels.tolist() if counts[label] == 1]:
        raise ValueError(f"{labels_file}: the class {lonely[0]!r} has one row; a split needs two or more")
    return features, labels
