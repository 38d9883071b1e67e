"""The truth for places: an image matches a query if it was taken within some distance of it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import BallTree

from lasc_torch._support import checks
from lasc_torch.data.faults import naming
from lasc_torch.data.tables.numbers import decimal_mark
from lasc_torch.data.tables.reader import Row, Sheet, TextTable, is_number
from lasc_torch.tasks.search.truth import PathFinder

_IMAGE_NAMES = ("image", "path", "file", "filename", "file_name", "name")
_DEGREES = (("latitude", "lat", "gpslatitude"), ("longitude", "lon", "lng", "long", "gpslongitude"))
_AXES = (("x", "easting", "east", "utm_east"), ("y", "northing", "north", "utm_north"), ("z",))
_EARTH_RADIUS = 6_371_009
_TABLE_FORM = "give the columns image, x and y, or image, latitude and longitude"


def truth_from_positions(
    file: Path, radius: float, queries: Sequence[Path], names: Sequence[str]
) -> list[set[int]]:
    """Take every other image within `radius` of a query for a true match.

    Args:
        file: A table with a row for each query and each image of the index, named as for `truth_from_table`.
            Rows for other images are passed over.
        radius: In the unit of x and y, or in metres for latitude and longitude.
        queries: The images that will be searched for.
        names: The index's images.

    Returns:
        For each query the rows of `names` that match it.
    """
    checks.between("--radius", radius, 0, 1e300)
    own_rows = list(map(PathFinder(names, file).place_of, queries))
    paths = [*names, *(str(query) for query, row in zip(queries, own_rows, strict=True) if row is None)]
    with naming(file):
        table, image, columns, are_degrees = _read(file)
        positions = _in_order(paths, PathFinder(paths, file), table, image, columns)
        if are_degrees:
            if abs(positions[:, 0]).max() > 90:
                raise ValueError("it has a latitude beyond 90 degrees; are two columns exchanged?")
            positions, radius = np.radians(positions), radius / _EARTH_RADIUS
    others = iter(range(len(names), len(paths)))
    of_queries = positions[[next(others) if row is None else row for row in own_rows]]
    tree = BallTree(positions[: len(names)], metric="haversine" if are_degrees else "euclidean")
    # What lies at the radius, as typed in decimals, is within it.
    near = tree.query_radius(of_queries, radius * (1 + 1e-9))
    return [set(rows.tolist()) - {own_row} for rows, own_row in zip(near, own_rows, strict=True)]


def _in_order(
    paths: Sequence[str], finder: PathFinder, table: TextTable, image: int, columns: list[int]
) -> NDArray[np.float64]:
    positions = np.full((len(paths), len(columns)), math.nan)
    cells = list(map(table.text, columns))
    mark = decimal_mark([cell for column in cells for cell in column])
    for row, (name, *own) in enumerate(zip(table.filled(image, "image"), *cells, strict=True), 1):
        if (place := finder.find(name)) is None:
            continue
        position = [float(cell.replace(mark, ".")) if is_number(cell) else math.nan for cell in own]
        for column, cell, number in zip(columns, own, position, strict=True):
            if not math.isfinite(number):
                raise ValueError(
                    f"row {row}, column {table.title(column)} holds {cell!r}, and {name} needs a plain "
                    "number there, such as -12.5"
                )
        if np.isfinite(positions[place]).all() and (positions[place] != position).any():
            raise ValueError(f"it gives {name!r} two positions; drop one")
        positions[place] = position
    lacking = np.flatnonzero(~np.isfinite(positions).all(1))
    if len(lacking):
        raise ValueError(
            f"it gives no position to {len(lacking):,} images, such as {paths[lacking[0]]}; "
            "each query and each image of the index needs one"
        )
    return positions


def _read(file: Path) -> tuple[TextTable, int, list[int], bool]:
    """The table, the places of its images and its coordinates, and whether those are degrees."""

    def is_data(row: Row, is_below_a_header: bool = False) -> bool:
        return is_below_a_header or (len(row) > 1 and any(map(is_number, row)))

    sheet = Sheet(file, is_data=is_data)
    sound = next((place for place, row in enumerate(sheet.rows) if is_data(row)), None)
    if sound is None:
        raise ValueError(f"it holds no positions; {_TABLE_FORM}, or leave out --radius")
    header, start = sheet.layout(sound, _IMAGE_NAMES, is_data)
    table = TextTable(sheet.read_ragged(start), header)
    image = [*table.places_named(_IMAGE_NAMES), *table.places][0]
    degrees, axes = (
        [place for each in kind for place in table.places_named(each)] for kind in (_DEGREES, _AXES)
    )
    others = [place for place in table.places if place != image]
    # Two numbers with no header could be degrees or metres.
    columns = degrees or axes or (others if len(others) == 1 else [])
    if not columns or len(degrees) not in (0, 2):
        raise ValueError(f"it is not clear which columns hold the positions; {_TABLE_FORM}")
    return table, image, columns, bool(degrees)
