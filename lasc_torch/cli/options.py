"""The options that several commands share, and the lists of numbers that flags take."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

_OUTPUT = "Output"
_IMAGES = "Images"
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
