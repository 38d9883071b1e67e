"""Run benchmarks, print a table for each with the hardware, and write JSON."""

import importlib
import json
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.timing import Setup
from lasc_torch._support.environment import environment
from lasc_torch._support.resources import resolve_device
from lasc_torch.cli.common import DeviceName, print_table, say

WITHOUT_DATA = ("sift", "encoding", "kmeans", "scaling", "layer", "precision", "throughput")
ON_REQUEST = ("kernels", "reduction", "reduction_memory")
WITH_DATA = (
    "scenes",
    "spill",
    "deep_search",
    "deep_encoders",
    "deep_heads",
    "retrieval",
    "deep_study",
    "figures",
)


def main(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"By default {', '.join(WITHOUT_DATA)}. Also {', '.join(ON_REQUEST + WITH_DATA)}."
        ),
    ] = None,
    device: DeviceName = None,
    data: Annotated[
        Path | None, typer.Option(envvar="LASC_DATA", help="Holds scene15 and the others.")
    ] = None,
    photo: Annotated[
        Path | None, typer.Option(help="The photo to time.", show_default="scikit-learn's")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the JSON files.")] = Path("benchmarks/results"),
) -> None:
    setup = Setup(resolve_device(device), data, photo)
    for name in names or WITHOUT_DATA:
        if name not in WITHOUT_DATA + ON_REQUEST + WITH_DATA or (name in WITH_DATA and data is None):
            raise typer.BadParameter(f"{name} is no benchmark, or needs --data")
        rows = []
        for row in importlib.import_module(f"benchmarks.{name}").run(setup):
            rows.append({key: float(f"{v:.4g}") if isinstance(v, float) else v for key, v in row.items()})
            say(rows[-1])
        found = environment(setup.device)
        typer.echo(f"\n{name}: {found['hardware']}")
        columns = list(dict.fromkeys(key for row in rows for key in row))
        print_table(columns, ([row.get(column, "") for column in columns] for row in rows))
        out.mkdir(parents=True, exist_ok=True)
        lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
        text = f'{{"environment": {json.dumps(found)},\n "rows": [\n{lines}\n]}}\n'
        (out / f"{name}-{setup.device.type}.json").write_text(text)


if __name__ == "__main__":
    typer.run(main)
