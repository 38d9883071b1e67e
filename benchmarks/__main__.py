"""Run benchmarks, print a table for each with the hardware, and write JSON."""

import importlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.harness.timing import Row, Setup, columns_of, rows_in_part
from lasc_torch._support.environment import environment
from lasc_torch._support.files import write_text
from lasc_torch._support.resources import resolve_device
from lasc_torch.cli.options import DeviceName
from lasc_torch.cli.output import print_table, printing_last, say

WITHOUT_DATA = ("sift", "encoding", "int8", "kmeans", "scaling", "layer")


def benchmarks() -> dict[str, str]:
    """Each benchmark's module by its name. Its function `run(setup)` yields a table's rows."""
    files = [
        file
        for folder in ("speed", "accuracy", "gpu")
        for file in Path(__file__).parent.glob(f"{folder}/[a-z]*.py")
    ]
    return {file.stem: f"benchmarks.{file.parent.name}.{file.stem}" for file in sorted(files)}


def _benchmark(name: str) -> Any:
    if name not in benchmarks():
        raise typer.BadParameter(f"there is no benchmark {name}; there are {', '.join(benchmarks())}")
    return importlib.import_module(benchmarks()[name])


def _write(file: Path, machine: dict[str, Any], rows: list[Row]) -> None:
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, f'{{"environment": {json.dumps(machine)},\n "rows": [\n{lines}\n]}}\n')


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"By default {', '.join(WITHOUT_DATA)}.")] = None,
    device: DeviceName = None,
    data: Annotated[
        Path | None, typer.Option(envvar="LASC_DATA", help="Holds scene15 and the others.")
    ] = None,
    photo: Annotated[
        Path | None, typer.Option(help="The photo to time.", show_default="scikit-learn's")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only try them, at a small size. No file is written.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for the JSON files.")] = Path("benchmarks/results"),
) -> None:
    setup = Setup(resolve_device(device), data, photo, quick)
    for name, benchmark in [(name, _benchmark(name)) for name in names or WITHOUT_DATA]:
        machine = environment(setup.device)
        rows = []
        for row in benchmark.run(setup):
            rows.append({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()})
            say(rows[-1])
            # A run that is cut off keeps what it has measured.
            if not quick:
                _write(out / f"{name}-{setup.device.type}.json", machine, rows)
        typer.echo(f"\n{name}: {machine['hardware']}")
        for part in dict.fromkeys(row.get("part") for row in rows):
            its_rows = rows_in_part(rows, part)
            columns = columns_of(its_rows)
            with printing_last():
                print_table(columns, ([row.get(column, "") for column in columns] for row in its_rows))


if __name__ == "__main__":
    typer.run(main)
