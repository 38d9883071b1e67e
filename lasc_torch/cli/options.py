"""The options that several commands share, and the lists of numbers that flags take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

_OUTPUT = "Output"
_IMAGES = "Images"
_TABLES = "Tables"
_HARDWARE = "Hardware"


def _hold_backend(context: typer.Context, name: str) -> str:
    """Make the choice hold until the command ends, so that no command has to pass it on."""
    if name == "auto":
        return name
    from lasc_torch.backends.registry import backend_names, using

    if name not in backend_names():
        raise typer.BadParameter(f"it must be one of {', '.join(backend_names())}; got {name!r}")
    context.with_resource(using(name))
    return name


Json = Annotated[bool, Option("--json", help="Print JSON, for programs.", rich_help_panel=_OUTPUT)]
Csv = Annotated[
    Path | None,
    Option("--csv", metavar="FILE", help="Also write the rows to a CSV file.", rich_help_panel=_OUTPUT),
]
Report = Annotated[
    Path | None,
    Option("--report", metavar="FILE", help="Also write a page of HTML.", rich_help_panel=_OUTPUT),
]
DeviceName = Annotated[
    str | None,
    Option(
        "--device", help="cpu, cuda or cuda:N.", show_default="CUDA when present", rich_help_panel=_HARDWARE
    ),
]
BackendName = Annotated[
    str,
    Option(
        "--backend",
        help="auto, cpu, triton or torch. One that cannot run is an error.",
        callback=_hold_backend,
        rich_help_panel=_HARDWARE,
    ),
]
Precision = Annotated[
    str | None,
    Option(
        "--precision",
        help="auto, float32, tf32, bfloat16 or int8. auto takes the quickest that is as accurate.",
        show_default="auto",
        rich_help_panel=_HARDWARE,
    ),
]
Seed = Annotated[int, Option("--seed", help="Seeds every random choice.")]
SkipUnreadable = Annotated[
    bool,
    Option(
        "--skip-unreadable", help="List unreadable files and go on without them.", rich_help_panel=_IMAGES
    ),
]
MaxSize = Annotated[
    int | None,
    Option(
        "--max-size",
        help="Scale images down to this longer side.",
        show_default="640",
        rich_help_panel=_IMAGES,
    ),
]
ValueRange = Annotated[
    str | None,
    Option(
        "--value-range",
        metavar="LOW,HIGH",
        help="The values that stand for black and white, as in 0,4095 for 12-bit data.",
        rich_help_panel=_IMAGES,
    ),
]
Bands = Annotated[
    str | None,
    Option(
        "--bands",
        metavar="R,G,B",
        help="One band, or three, of an image that has many. They count from 0.",
        rich_help_panel=_IMAGES,
    ),
]


Classifier = Annotated[Path, Argument(metavar="MODEL", help="A file that `lasc fit` wrote.")]
Inputs = Annotated[
    list[Path], Argument(metavar="PATH...", help="Images or feature files, folders to search, or tables.")
]
Labelled = Annotated[
    Path,
    Argument(metavar="DATA", help="A folder of class folders, a table of paths, or a table of instances."),
]


def _column(text: str) -> Any:
    return Option(metavar="COLUMN", help=text, rich_help_panel=_TABLES)


PathColumn = Annotated[str | None, _column("The column of paths, by its name or its number from 1.")]
LabelColumn = Annotated[str | None, _column("The column of labels, by its name or its number from 1.")]
GroupColumn = Annotated[
    str | None, _column("The column that says whose a row is, such as a site's; or none.")
]
Split = Annotated[
    str | None,
    Option(
        metavar="PART,...",
        help="The parts of the table to take, or all.",
        show_default="train to fit, test to measure",
        rich_help_panel=_TABLES,
    ),
]
Root = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="Where the files lie that the table lists.",
        show_default="its own folder",
        rich_help_panel=_TABLES,
    ),
]
ExactLabels = Annotated[
    bool,
    Option(
        "--exact-labels",
        help="Take every spelling for a class: cat and CAT, 0.75, null.",
        rich_help_panel=_TABLES,
    ),
]
BagColumn = Annotated[str | None, _column("In a table of instances, the column that names each one's bag.")]
IdColumns = Annotated[
    str | None, Option(metavar="A,B", help="Columns that are not features, or none.", rich_help_panel=_TABLES)
]

Out = Annotated[
    Path | None, Option("--out", "-o", help="The folder for the report.", show_default="runs/NAME")
]
Overrides = Annotated[
    list[str] | None, Option("--set", help="A line of TOML that wins over the config's, as in seed=1.")
]


def given(**settings: Any) -> dict[str, Any]:
    """The settings whose flags were given, so that the library's own defaults hold for the others."""
    return {name: value for name, value in settings.items() if value is not None}


def whole_numbers(flag: str, text: str | None) -> tuple[int, ...] | None:
    """Read `4,6,8`. None, for a flag that was not given, stays None."""
    if text is None:
        return None
    try:
        return tuple(int(part) for part in text.replace(",", " ").split())
    except ValueError as error:
        raise ValueError(f"{flag} must be whole numbers with commas between; got {text!r}") from error


def names_in(text: str | None) -> tuple[str, ...]:
    """Read `id,patient name`."""
    return () if text is None else tuple(name.strip() for name in text.split(","))


def image_keywords(max_size: int | None, value_range: str | None, bands: str | None) -> dict[str, Any]:
    """Those of `--max-size`, `--value-range` and `--bands` that were given, as a task's arguments."""
    return given(
        max_size=max_size, value_range=_low_and_high(value_range), bands=whole_numbers("--bands", bands)
    )


def _low_and_high(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError as error:
        raise ValueError(f"--value-range must be two numbers, as in 0,4095; got {text!r}") from error
    return low, high


def as_flags(settings: Iterable[str]) -> str:
    """The flags of these settings, for a message: `max_size` is `--max-size`."""
    return ", ".join(f"--{name.replace('_', '-')}" for name in settings)
