"""Run benchmarks, print a table for each with the hardware, and write JSON."""

import importlib
import json
import pkgutil
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.timing import Row, Setup, columns_of
from lasc_torch._support.environment import environment
from lasc_torch._support.resources import resolve_device
from lasc_torch.cli.options import DeviceName
from lasc_torch.cli.output import print_table, say

WITHOUT_DATA = ("sift", "encoding", "kmeans", "scaling", "layer", "precision", "throughput")


def _benchmark(name: str) -> Any:
    """A benchmark is a module here with a function `run(setup)`, which yields its table's rows."""
    if name in {module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])}:
        module = importlib.import_module(f"benchmarks.{name}")
        if hasattr(module, "run"):
            return module
    raise typer.BadParameter(f"there is no benchmark {name}; the manual names each beside its table")


def _write(file: Path, machine: dict[str, Any], rows: list[Row]) -> None:
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f'{{"environment": {json.dumps(machine)},\n "rows": [\n{lines}\n]}}\n')


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"By default {', '.join(WITHOUT_DATA)}.")] = None,
    device: DeviceName = None,
    data: Annotated[
        Path | None, typer.Option(envvar="LASC_DATA", help="Holds scene15 and the others.")
    ] = None,
    photo: Annotated[
        Path | None, typer.Option(help="The photo to time.", show_default="scikit-learn's")
    ] = None,
    release: Annotated[
        Path | None, typer.Option(help="A checkout of release 0.1.0, to time in the same run.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the JSON files.")] = Path("benchmarks/results"),
) -> None:
    setup = Setup(resolve_device(device), data, photo, release)
    for name, benchmark in [(name, _benchmark(name)) for name in names or WITHOUT_DATA]:
        rows = []
        for row in benchmark.run(setup):
            rows.append({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()})
            say(rows[-1])
        machine = environment(setup.device)
        typer.echo(f"\n{name}: {machine['hardware']}")
        columns = columns_of(rows)
        print_table(columns, ([row.get(column, "") for column in columns] for row in rows))
        _write(out / f"{name}-{setup.device.type}.json", machine, rows)


if __name__ == "__main__":
    typer.run(main)
