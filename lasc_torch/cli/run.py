"""`lasc demo` and `lasc run`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lasc_torch.cli import options
from lasc_torch.cli.output import print_facts, print_study, say, shows_progress
from lasc_torch.cli.overwriting import check_report_folder


def demo(
    as_json: options.Json = False, device: options.DeviceName = None, backend: options.BackendName = "auto"
) -> None:
    """Classify scikit-learn's digits with dense SIFT, LASC and an SVM. Needs no download."""
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.experiments.demo import run_demo

    print_facts(run_demo(resolve_device(device), shows_progress()), as_json)


def run(
    config: Annotated[Path, Argument(help="A TOML file, or a shipped config's name such as quick.")],
    data: Annotated[Path, Option(help="A benchmark as it unpacks, or class folders.")],
    out: options.Out = None,
    overrides: options.Overrides = None,
    presets: Annotated[
        list[str] | None,
        Option(
            "--preset", help="Measure paper, compact or deep in place of the config's methods. Repeatable."
        ),
    ] = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    precision: Annotated[
        str | None, Option(help="As for `lasc fit`.", show_default="the config's, or float32")
    ] = None,
) -> None:
    """Compare encoders as a config says. Run it again to resume; run it under torchrun to share it."""
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.experiments import report, runner
    from lasc_torch.experiments.config import Config
    from lasc_torch.experiments.toml_files import read_config

    image_settings = options.image_keywords(None, value_range, bands)
    from_flags = [f"features.{name} = {json.dumps(value)}" for name, value in image_settings.items()]
    if precision is not None:
        from_flags.append(f"precision = {json.dumps(precision)}")
    if presets:
        methods = ", ".join(f"{{name = {name}, preset = {name}}}" for name in map(json.dumps, presets))
        from_flags += [f"method = [{methods}]", 'x_axis = "train_per_class"', "heat_map = false"]
    settings = read_config(config, Config, [*(overrides or ()), *from_flags])
    out = out or Path("runs", config.stem)
    check_report_folder(out)
    summary = runner.run(
        settings,
        data,
        out,
        resolve_device(device),
        skip_unreadable=skip_unreadable,
        progress=shows_progress(),
        announce=say,
    )
    # Under torchrun, one process reports for all.
    if summary:
        for fault in summary["skipped"]:
            say(f"Skipped: {fault}")
        print_study(summary, report.results_table(summary), out, as_json)
